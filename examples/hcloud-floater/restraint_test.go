package main

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hetznercloud/hcloud-go/v2/hcloud/schema"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/keelson/keelson/internal/testing/fakehcloud"
)

// churn changes a pod, to no effect on placement, until n more rounds have failed.
func (w *world) churn(r *replica, pod string, n int) {
	failures := func() int { return r.Count("reconcile failed") }
	want, i := failures()+n, 0
	w.until("it has reconciled again and again", func() bool {
		i++
		w.must(w.core.Pods(w.ns).Patch(w.tb.Context(), pod, types.MergePatchType, fmt.Appendf(nil, `{"metadata": {"labels": {"n": "%d"}}}`, i), metav1.PatchOptions{}))
		return failures() >= want
	})
}

func TestHungActionsShareOneRequest(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "lenient")
	var addresses []string
	for i := range 10 {
		addresses = append(addresses, fmt.Sprint("203.0.113.", 100+i))
		w.Hold(w.AddIP(addresses[i], nil))
	}
	w.service("web", addresses...)
	w.pods("web", nodeA)
	r := w.start("--hcloud-timeout=2s")
	w.until("each is known to hang", func() bool {
		hung := map[string]bool{}
		for line := range strings.Lines(r.Output()) {
			if _, rest, _ := strings.Cut(line, "key="); strings.Contains(rest, errRunning.Error()) {
				hung[strings.Fields(rest)[0]] = true
			}
		}
		return len(hung) == len(addresses)
	})
	start, before := time.Now(), len(w.Requests(""))
	w.churn(r, "web-"+nodeA, 200)
	sent := w.Requests("")[before:]
	for _, request := range sent {
		if request.Line != "GET /v1/floating_ips/actions" {
			t.Fatalf("it sent %s", request.Line)
		}
	}
	if took := time.Since(start); len(sent) > 2+int(took.Seconds()) {
		t.Errorf("%d requests in %v", len(sent), took)
	}
}

func TestChurnDoesNotShortenTheBackoff(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "lenient")
	ip := w.AddIP(ip12, nil)
	w.service("web", ip12)
	w.pods("web", nodeA, nodeB)
	w.refuseAssigns(http.StatusForbidden, "resource_limit_exceeded")
	w.churn(w.start(), "web-"+nodeA, 20)
	assigns := w.assigns(ip)
	for i := 1; i < len(assigns); i++ {
		if gap := assigns[i].At.Sub(assigns[i-1].At); gap < min(minBackoff<<(i-1), maxBackoff)*3/4 {
			t.Errorf("retry %d came after %v", i, gap)
		}
	}
	w.Intercept(nil)
	w.lose("web", nodeA)
	w.reaches(ip, nodeB)
}

func (w *world) refuseAssigns(status int, code string) {
	w.Intercept(func(r *http.Request) fakehcloud.Fault {
		if r.Method == http.MethodPost {
			return fakehcloud.Fault{Status: status, Code: code}
		}
		return fakehcloud.Fault{}
	})
}

func TestAnAssignThatWaitedIsDroppedIfNoLongerWanted(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(*world){
		"deleted": func(w *world) {
			w.must(nil, w.core.Services(w.ns).Delete(w.tb.Context(), "web", metav1.DeleteOptions{}))
		},
		"superseded": func(w *world) { w.lose("web", nodeA) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, "lenient")
			ip := w.AddIP(ip12, nil)
			w.service("web", ip12)
			w.pods("web", nodeA, nodeB)
			var asked atomic.Bool
			changed := make(chan struct{})
			w.Intercept(func(r *http.Request) fakehcloud.Fault {
				if assigns := w.assigns(ip); !strings.HasSuffix(r.URL.Path, fmt.Sprintf("/%d/actions/assign", ip)) ||
					!strings.Contains(assigns[len(assigns)-1].Body, fmt.Sprint(w.servers[nodeA])) {
					return fakehcloud.Fault{}
				}
				asked.Store(true)
				select {
				case <-changed:
				case <-r.Context().Done():
				}
				return fakehcloud.Fault{Status: http.StatusLocked, Code: "locked"}
			})
			r := w.start("--hcloud-timeout=1h")
			w.until("an assign is sent", asked.Load)
			change(w)
			close(changed)
			r.Says("dropped a move")
			if name == "deleted" {
				w.moved(ip)
				return
			}
			w.reaches(ip, nodeB)
			w.moved(ip, nodeB)
		})
	}
}

func TestAServerCreatedAgainGetsItsAddressBack(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "lenient")
	ip := w.AddIP(ip12, nil)
	w.service("web", ip12)
	w.pods("web", nodeA)
	r := w.start()
	r.Says("attached a floating IP")
	w.DeleteServer(w.servers[nodeA])
	w.lose("web", nodeA)
	r.Says("no node can serve")
	w.AddServer(nodeA, "fsn1")
	w.pods("web", nodeA)
	w.reaches(ip, nodeA)
}

func TestAnAddressThatLostItsLabelStays(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "lenient")
	ip := w.AddIP(ip12, map[string]string{"managed": "yes"})
	w.service("web", ip12)
	w.pods("web", nodeA, nodeB)
	r := w.start("--floating-label-selector=managed=yes")
	r.Says("attached a floating IP")
	w.Edit(ip, func(ip *schema.FloatingIP) { ip.Labels = map[string]string{} })
	edited := time.Now()
	w.until("its list is too old", func() bool { return time.Since(edited) > time.Second })
	w.lose("web", nodeA)
	r.Says("is not a floating IP")
	w.moved(ip, nodeA)
}

func TestWhatStaysMissingIsLeftToTheSync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const interval = 5 * time.Minute
		lists := 0
		l := &listing[int, int]{limit: interval, fetch: func(context.Context) (map[int]int, error) { lists++; return map[int]int{}, nil }}
		for sync := range 8 {
			_ = l.refresh(t.Context())
			lists = 0
			var f finding[int]
			for range interval / time.Second {
				f, _ = l.find(t.Context(), 1)
				time.Sleep(time.Second)
			}
			if sync >= 2 && (lists != 0 || f.retry != interval) {
				t.Fatalf("after sync %d: %d more lists, and a retry in %v", sync, lists, f.retry)
			}
		}
	})
}

func TestOnlyRepeatedRefusalsGiveUpAResource(t *testing.T) {
	// Each step is a probe's status, 10 s after the last. The outcome is r for
	// readable, - for not, and w for waiting.
	for want, statuses := range map[string][]int{
		"rrrrrrr": {200, 503, 503, 503, 500, 429, 401},
		"rrr-r":   {200, 403, 404, 403, 200},
		"rrrrrr":  {200, 403, 403, 200, 404, 404},
		"---r":    {404, 503, 403, 200},
		"wwr":     {503, 503, 200},
		"www-r":   {503, 503, 503, 503, 200},
	} {
		c := &cluster{options: &options{syncInterval: ptr.To(time.Hour)}, refusals: map[string]int{}}
		got, now := "", time.Now()
		for _, status := range statuses {
			var err error
			if status != http.StatusOK {
				err = &apierrors.StatusError{ErrStatus: metav1.Status{Code: int32(status)}}
			}
			now = now.Add(10 * time.Second)
			undecided := c.updateReadable(map[string]error{"nodes": err}, now)
			switch {
			case undecided != nil:
				got += "w"
			case c.readable["nodes"]:
				got += "r"
			default:
				got += "-"
			}
		}
		if got != want {
			t.Errorf("%v: got %s, want %s", statuses, got, want)
		}
	}
}
