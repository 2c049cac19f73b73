package lbwaittest_test

import (
	"context"
	"fmt"
	"time"

	"github.com/keelson/keelson/lbwait/lbwaittest"
)

func Example() {
	ctx, cloud := context.Background(), &lbwaittest.Provider{}

	pending := cloud.Create(time.Hour)
	fmt.Println("busy:", cloud.Busy(cloud.Change(ctx, pending, time.Second)))

	cloud.BreakNext()
	fmt.Println(cloud.State(ctx, cloud.Create(0)))
	// Output:
	// busy: true
	// ERROR <nil>
}
