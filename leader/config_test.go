package leader_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/client-go/rest"

	"github.com/keelson/keelson/leader"
	"github.com/keelson/keelson/leader/leadertest"
)

func TestNewNamesTheBadField(t *testing.T) {
	for want, spoil := range map[string]func(*leader.Config){
		"exactly one of":           func(c *leader.Config) { c.Client = nil },
		"Config.RESTConfig and":    func(c *leader.Config) { c.RESTConfig = &rest.Config{} },
		"Config.RESTConfig:":       func(c *leader.Config) { c.Client, c.RESTConfig = nil, &rest.Config{Host: "http://a b"} },
		"Config.Name is required":  func(c *leader.Config) { c.Name = " " },
		`Config.Name "a,b=c"`:      func(c *leader.Config) { c.Name = "a,b=c" },
		`Config.Namespace "a.b"`:   func(c *leader.Config) { c.Namespace = "a.b" },
		"the limit is 253":         func(c *leader.Config) { c.Identity = strings.Repeat("x", 254) },
		`Config.Identity "a\x1b"`:  func(c *leader.Config) { c.Identity = "a\x1b" },
		`Config.Identity "\xff"`:   func(c *leader.Config) { c.Identity = "\xff" },
		"Config.RetryPeriod (2ns)": func(c *leader.Config) { c.RetryPeriod = 2 },
		"Config.LeaseDuration (-":  func(c *leader.Config) { c.LeaseDuration = -time.Second },
		"RenewDeadline (2.4s)":     func(c *leader.Config) { c.RenewDeadline = 2400 * time.Millisecond },
		"RenewDeadline (15s)":      func(c *leader.Config) { c.RenewDeadline = 15 * time.Second },
	} {
		cfg := leader.Config{Client: leadertest.NewServer().Client(), Namespace: "ns", Name: "lease"}
		spoil(&cfg)
		if _, err := leader.New(cfg); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestNamesAreTidiedAndIdentityDefaultsToTheHost(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		c.replica(func(cfg *leader.Config) { cfg.Namespace, cfg.Name, cfg.Identity = "NS\n", " Lease ", "" }).start()
		if host, _ := os.Hostname(); !strings.HasPrefix(c.holder(), host+"_") {
			t.Errorf("the holder is %q", c.holder())
		}
	})
}

func TestNewMakesNoRequest(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		c.replica(spyOn(func(verb string, _ *coordinationv1.Lease) { t.Errorf("New sent a %s", verb) }))
		advance(time.Hour)
	})
}
