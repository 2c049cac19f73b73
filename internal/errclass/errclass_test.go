package errclass_test

import (
	"errors"
	"fmt"
	"time"

	"github.com/keelson/keelson/internal/errclass"
)

type classifiedError struct {
	terminal bool
	after    time.Duration
	cause    error
}

func (e classifiedError) Error() string             { return "classified" }
func (e classifiedError) Terminal() bool            { return e.terminal }
func (e classifiedError) RetryAfter() time.Duration { return e.after }
func (e classifiedError) Unwrap() error             { return e.cause }

func ExampleIsTerminal() {
	terminal, plain := classifiedError{terminal: true}, errors.New("plain")
	fmt.Println(errclass.IsTerminal(nil), errclass.IsTerminal(plain), errclass.IsTerminal(fmt.Errorf("wrapped: %w", terminal)))
	fmt.Println(errclass.IsTerminal(errors.Join(terminal, terminal)), errclass.IsTerminal(errors.Join(terminal, plain)))
	fmt.Println(errclass.IsTerminal(classifiedError{cause: terminal}))
	// Output:
	// false false true
	// true false
	// false
}

func ExampleRetryAfter() {
	fmt.Println(errclass.RetryAfter(errors.Join(errors.New("plain"), classifiedError{}, classifiedError{after: time.Hour}, classifiedError{after: time.Second})))
	fmt.Println(errclass.RetryAfter(classifiedError{after: -time.Second}))
	// Output:
	// 1s true
	// 0s false
}
