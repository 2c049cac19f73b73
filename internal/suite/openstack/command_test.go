package openstack

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/listeners"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"

	"github.com/keelson/keelson/internal/testing/apptest"
	"github.com/keelson/keelson/internal/testing/process"
	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/lbwait"
	"github.com/keelson/keelson/lbwait/lbwaittest"
)

// command returns octavia-lb, with no environment that could name another cloud.
func (f *fixture) command(args string) *exec.Cmd {
	f.t.Helper()
	cmd := f.commandWithoutACloud(args)
	cmd.Env = append(cmd.Env, "OCTAVIA_LB_PROJECT="+f.project, "OCTAVIA_LB_OCTAVIA_URL="+f.url, "OCTAVIA_LB_NEUTRON_URL="+f.url+"v2.0/")
	return cmd
}

func (f *fixture) commandWithoutACloud(args string) *exec.Cmd {
	f.t.Helper()
	cmd := apptest.Command(f.t, "octavia-lb", strings.Fields(args)...)
	cmd.Env = append(cmd.Env, "OCTAVIA_LB_NAME="+f.name)
	return cmd
}

// run checks the exit status and that the output has the text, and returns stdout.
func (f *fixture) run(args string, status int, text string) string {
	f.t.Helper()
	return strings.TrimSpace(process.Run(f.t, f.command(args), status).Says(text).Stdout)
}

func (f *fixture) named() []loadbalancers.LoadBalancer {
	f.t.Helper()
	page, err := loadbalancers.List(f.direct, loadbalancers.ListOpts{Name: f.name}).AllPages(f.t.Context())
	must(f.t, err)
	lbs, err := loadbalancers.ExtractLoadBalancers(page)
	must(f.t, err)
	return lbs
}

func (f *fixture) wantOurs(lbs, ips int) {
	f.t.Helper()
	if gotLBs, gotIPs := f.named(), f.described(mark("octavia-lb", f.name)); len(gotLBs) != lbs || len(gotIPs) != ips {
		f.t.Fatalf("load balancers %+v and addresses %+v, want %d and %d", gotLBs, gotIPs, lbs, ips)
	}
}

func (f *fixture) wantPorts(want string) {
	f.t.Helper()
	var status struct {
		Ports []struct {
			Port                  int
			Status                string
			AllowedCIDRs, Members []string
		}
	}
	if must(f.t, json.Unmarshal([]byte(f.run("status --output json", 0, "")), &status)); fmt.Sprint(status.Ports) != want {
		f.t.Fatalf("ports %v, want %s", status.Ports, want)
	}
}

// The failure to end. Each pass allocates an address, fails before it has
// recorded it, and starts again.
func TestNaiveSequenceGetsThe409AndLeaks(t *testing.T) {
	f := newFixture(t)
	id, cidrs := f.activeLB(), []string{"192.0.2.0/24", "10.0.0.0/8"}
	must(t, f.waiter.Mutate(t.Context(), id, f.addListener(id, 6443)))
	first := f.readLB(id).Listeners[0].ID
	slowDown(t)
	for range 2 {
		f.createIP(f.name, "")
		must(t, f.waiter.Wait(t.Context(), id))
		have, err := listeners.Get(t.Context(), f.api, first).Extract()
		must(t, err)
		if !slices.Equal(have.AllowedCIDRs, cidrs) {
			must(t, listeners.Update(t.Context(), f.api, first, listeners.UpdateOpts{AllowedCIDRs: &cidrs}).Err)
			must(t, listeners.Get(t.Context(), f.api, first).Err) // It waits for the listener only.
		}
		if err := f.addListener(id, 22)(t.Context()); !gophercloud.ResponseCodeIs(err, 409) || !strings.Contains(err.Error(), "immutable") {
			t.Fatalf("got %v", err)
		}
	}
	if leaked := f.described(f.name); len(leaked) != 2 {
		t.Errorf("%d addresses", len(leaked))
	}
}

func TestApplyConvergesChangesAndDeletes(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	apply := "apply --external-network public --vip-port " + f.port()
	first := apply + " --port 6443 --port 22 --member 10.0.0.11 --allowed-cidr 192.0.2.9/24 --allowed-cidr 10.0.0.0/8,192.0.2.0/24"
	f.run("status", 1, "no load balancer")
	f.run(first+" --dry-run", 0, "nothing was changed. Changes needed: 10.")
	f.wantWrites(0)

	address := f.run(first, 0, "create the listener on port 22")
	f.wantWrites(10)
	f.wantOurs(1, 1)
	if ip := f.described(mark("octavia-lb", f.name))[0]; ip.FloatingIP != address || ip.PortID != f.named()[0].VipPortID {
		t.Fatalf("printed %q for %+v", address, ip)
	}
	f.run(first, 0, address)
	f.wantWrites(0)
	f.wantPorts("[{22 ACTIVE [10.0.0.0/8 192.0.2.0/24] [10.0.0.11]} {6443 ACTIVE [10.0.0.0/8 192.0.2.0/24] [10.0.0.11]}]")

	f.run(strings.Replace(apply, "--external-network public", "", 1)+" --port 22 --member 10.0.0.12", 0, address)
	f.wantWrites(5)
	f.wantPorts("[{22 ACTIVE [] [10.0.0.12]}]")
	f.run("apply --port 22 --subnet private --vip-address 10.0.0.1", 1, "run delete first")
	f.run(apply+" --port 22 --external-network tiny", 1, "run delete first")
	f.run("delete --dry-run", 0, "would delete the floating IP "+address)
	f.wantWrites(0)

	f.run("delete", 0, "Deleted")
	f.wantOurs(0, 0)
	f.run("delete", 0, "Nothing")
}

// Each run is killed at its first write, so in the end every step has been. A
// late write lands only as the next run repeats it.
func TestKilledAtEachStepItConvergesWithOneAddress(t *testing.T) {
	t.Parallel()
	for name, late := range map[string]bool{"reply lost": false, "write lands late": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t)
			apply := "apply --external-network public --port 80 --member 10.0.0.11 --allowed-cidr 10.0.0.0/8 --vip-port " + f.port()
			var running atomic.Pointer[exec.Cmd]
			var mu sync.Mutex
			var inFlight *http.Request
			f.interceptWith(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
				mu.Lock()
				defer mu.Unlock()
				switch {
				case r.Method == http.MethodGet:
				case inFlight != nil:
					next.ServeHTTP(httptest.NewRecorder(), inFlight)
					inFlight = nil
				case late:
					inFlight = r
					_ = running.Load().Process.Kill()
					return
				default:
					defer func() { _ = running.Load().Process.Kill() }()
					w = httptest.NewRecorder()
				}
				next.ServeHTTP(w, r)
			})
			untilDone := func(args string, atLeast int) {
				for kills := 0; ; kills++ {
					var out testenv.Log
					cmd := f.command(args)
					cmd.Stderr = &out
					mu.Lock()
					must(t, cmd.Start())
					running.Store(cmd)
					mu.Unlock()
					if err := cmd.Wait(); err == nil && kills >= atLeast {
						return
					} else if cmd.ProcessState.Exited() || kills > 20 {
						t.Fatalf("after %d kills: %v\n%s", kills, err, &out)
					}
				}
			}
			untilDone(apply, 6)
			f.wantOurs(1, 1)
			f.wantPorts("[{80 ACTIVE [10.0.0.0/8] [10.0.0.11]}]")
			untilDone("delete", 2)
			f.wantOurs(0, 0)
		})
	}
}

// Not parallel: past its first page Octavia lists every test's load balancers.
func TestOldestMarkedOneIsKeptAndOthersAreNeverTouched(t *testing.T) {
	f := newFixture(t)
	ours := loadbalancers.CreateOpts{Name: f.name, Description: mark("octavia-lb", f.name)}
	oldest := f.createLB(ours)
	bystanders := []string{
		f.createLB(loadbalancers.CreateOpts{Name: f.name}),
		f.createLB(loadbalancers.CreateOpts{Name: strings.ToUpper(f.name), Description: mark("octavia-lb", strings.ToUpper(f.name))}),
		inProject(t, strings.Repeat("4", 32)).createLB(ours),
	}
	must(t, f.waiter.Mutate(t.Context(), bystanders[0], f.addListener(bystanders[0], 81)))
	testenv.Eventually(t, "a second has passed", func() bool { return time.Since(f.readLB(oldest).CreatedAt) > 2*time.Second })
	duplicate := f.createLB(ours)
	f.takeWrites()

	f.interceptWith(onePerPage)
	f.run("apply --subnet private --port 80 --output json", 0, `"create the monitor of port 80",
    "delete the load balancer `+duplicate)
	f.interceptWith(nil)
	f.want(f.waiter.Wait(t.Context(), duplicate), lbwait.ErrGone)
	must(t, f.waiter.Wait(t.Context(), oldest))
	f.run("delete", 0, "Deleted")
	if f.wantWrites(5); len(f.readLB(bystanders[0]).Listeners) != 1 {
		t.Error("a bystander's listener is gone")
	}
	for _, id := range bystanders {
		must(t, f.waiter.Wait(t.Context(), id))
	}
}

func TestChildrenInErrorAreReportedAndThenRepaired(t *testing.T) {
	f := newFixture(t)
	const apply = "apply --subnet private --port 80 --member "
	f.run(apply+"10.0.0.11", 0, "")

	// A listener whose update fails keeps the new ranges, so they match.
	const ranges = " --allowed-cidr 10.0.0.0/8"
	undo := breakDriver(t)
	f.run(apply+"10.0.0.11"+ranges, 1, `is "ERROR"`)
	undo()
	f.run(apply+"10.0.0.11"+ranges, 0, "repair the listener on port 80")
	f.wantPorts("[{80 ACTIVE [10.0.0.0/8] [10.0.0.11]}]")

	undo = breakDriver(t)
	f.run(apply+"10.0.0.12 --port 81"+ranges, 1, `is "ERROR"`)
	f.run("status", 0, "10.0.0.11,10.0.0.12") // The old member stays while its replacement is broken.
	undo()
	f.run(apply+"10.0.0.12 --port 81"+ranges, 0, "repair the member 10.0.0.12:80")
	f.wantPorts("[{80 ACTIVE [10.0.0.0/8] [10.0.0.12]} {81 ACTIVE [10.0.0.0/8] [10.0.0.12]}]")
}

func TestLoadBalancerInErrorGetsNoAddress(t *testing.T) {
	f := newFixture(t)
	breakDriver(t)
	apply := "apply --external-network public --port 80 --vip-port " + f.port()
	f.run(apply, 1, "its state is ERROR")
	f.run(apply, 1, "its state is ERROR")
	f.wantWrites(1)
	f.run("delete", 0, "Deleted")
	f.wantOurs(0, 0)
}

func TestBadInputIsRefusedBeforeAnyWrite(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	for flags, want := range map[string]string{
		"--port 0":                           "--port",
		"--member 10.0.0.0/24":               "--member",
		"--allowed-cidr=":                    "--allowed-cidr",
		"--allowed-cidr 10.0.0.0/33":         `"10.0.0.0/33"`,
		"--allowed-cidr ::/0":                "same IP version",
		"--subnet PRIVATE":                   `no subnet "PRIVATE"`,
		"--vip-port " + missingID:            "no port",
		"--vip-address 10.9.9.9":             "outside the subnet",
		"--external-network private":         "no external network",
		"--name=":                            "--name is required",
		"--name " + strings.Repeat("x", 240): "the limit is 255",
		"--octavia-url 127.0.0.1":            "--octavia-url",
		"--project=":                         "go together",
		"again":                              "expected one of",
	} {
		f.run("apply --subnet private --port 80 "+flags, 2, want)
	}
	f.wantWrites(0)
}

// The rig's Octavia has no OVN driver, so this one is lbwaittest's.
func TestApplyWithOVN(t *testing.T) {
	t.Parallel()
	f, fake := newFixture(t), &lbwaittest.Octavia{}
	apply := "apply --octavia-url " + apptest.Serve(t, fake).URL + " --subnet private --provider OVN --port 80 --member 172.16.0.11"
	f.run(apply+" --algorithm round-robin", 2, "only the algorithm SOURCE_IP_PORT")
	f.run(apply+" --allowed-cidr 10.0.0.0/8", 2, "cannot restrict")
	if n := fake.Writes(); n != 0 {
		t.Fatalf("%d writes", n)
	}
	f.run(apply, 1, "Subnet is required")
	f.run(apply+" --member-subnet private", 0, "add the member 172.16.0.11:80")
}

func TestAlgorithmIsChangedOnlyOnRequest(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	const apply = "apply --subnet private --port 80 --provider amphora"
	f.run(apply, 0, "")
	f.run(apply+" --algorithm least-connections", 0, "change the algorithm of port 80 to LEAST_CONNECTIONS")
	f.takeWrites()
	f.run(apply, 0, "")
	f.wantWrites(0)
}

func TestRepliesThatAreNoListOrTooLargeAreRefused(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.run("apply --subnet private --port 80", 0, "")
	f.takeWrites()
	answer := func(list string, body io.Reader) {
		f.interceptWith(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			if !strings.HasSuffix(r.URL.Path, "/"+list) {
				next.ServeHTTP(w, r)
				return
			}
			w.Header().Set("Content-Type", "application/json")
			_, _ = io.Copy(w, body) // The client may hang up.
		})
	}
	for list, command := range map[string]string{
		"loadbalancers": "delete", "floatingips": "delete", "subnets": "apply --subnet private --port 80",
		"listeners": "apply --subnet private --port 80", "pools": "apply --subnet private --port 80", "members": "apply --subnet private --port 80",
	} {
		answer(list, strings.NewReader("{}"))
		f.run(command, 1, "no list of "+list)
	}
	answer("loadbalancers", strings.NewReader(`{"loadbalancers": [`+strings.Repeat("{},", 50_000)+"{}]}"))
	f.run("delete", 1, "50000 items")
	answer("loadbalancers", rand.Reader) // It never ends.
	f.run("delete", 1, "over the limit of 16 MiB")
	f.wantWrites(0)
}
