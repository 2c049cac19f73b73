package e2e

import (
	"context"
	"io"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"

	"github.com/keelson/keelson/internal/alarm"
	"github.com/keelson/keelson/internal/testing/testenv"
)

// An exchange is a request and the server's reply.
type exchange struct {
	verb           string // the method, or WATCH
	sent, answered time.Time
	status         int
	retryAfter     time.Duration
	flowSchema     string // its UID
}

type exchanges struct {
	mu  sync.Mutex
	all []exchange
}

func (x *exchanges) record(req *http.Request, next http.RoundTripper) (*http.Response, error) {
	verb, sent := req.Method, time.Now()
	if req.URL.Query().Has("watch") {
		verb = "WATCH"
	}
	resp, err := next.RoundTrip(req)
	if err == nil {
		seconds, _ := strconv.Atoi(resp.Header.Get("Retry-After"))
		x.mu.Lock()
		defer x.mu.Unlock()
		x.all = append(x.all, exchange{
			verb, sent, time.Now(), resp.StatusCode, time.Duration(seconds) * time.Second,
			resp.Header.Get(flowcontrolv1.ResponseHeaderMatchedFlowSchemaUID),
		})
	}
	return resp, err
}

func (x *exchanges) of(verb string) []exchange {
	x.mu.Lock()
	defer x.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(x.all), func(e exchange) bool { return e.verb != verb })
}

// shippedFlowSchema returns leader/flowschema.yaml, edited as its comment says to.
func (e *election) shippedFlowSchema() *flowcontrolv1.FlowSchema {
	e.tb.Helper()
	accounts, err := e.plane.Client.CoreV1().ServiceAccounts(e.namespace).List(e.tb.Context(), metav1.ListOptions{})
	if err != nil {
		e.tb.Fatal(err)
	}
	text, err := os.ReadFile("../../../leader/flowschema.yaml")
	if err != nil {
		e.tb.Fatal(err)
	}
	edited := strings.NewReplacer("my-operator", accounts.Items[0].Name, "my-namespace", e.namespace).Replace(string(text))
	var schema flowcontrolv1.FlowSchema
	if err := yaml.UnmarshalStrict([]byte(edited), &schema); err != nil {
		e.tb.Fatal(err)
	}
	return &schema
}

func (e *election) createFlowSchema(schema *flowcontrolv1.FlowSchema) (uid string) {
	e.tb.Helper()
	created, err := e.plane.Client.FlowcontrolV1().FlowSchemas().Create(e.tb.Context(), schema, metav1.CreateOptions{})
	if err != nil {
		e.tb.Fatal(err)
	}
	return string(created.UID)
}

// overload gives the account's requests the smallest priority level there is, and
// fills that with an upload that does not finish. The server refuses the rest with 429.
func (e *election) overload(account []flowcontrolv1.Subject) {
	e.tb.Helper()
	name := metav1.ObjectMeta{Name: e.namespace}
	if _, err := e.plane.Client.FlowcontrolV1().PriorityLevelConfigurations().Create(e.tb.Context(), &flowcontrolv1.PriorityLevelConfiguration{
		ObjectMeta: name,
		Spec: flowcontrolv1.PriorityLevelConfigurationSpec{
			Type: flowcontrolv1.PriorityLevelEnablementLimited,
			Limited: &flowcontrolv1.LimitedPriorityLevelConfiguration{
				NominalConcurrencyShares: ptr.To(int32(0)), BorrowingLimitPercent: ptr.To(int32(0)),
				LimitResponse: flowcontrolv1.LimitResponse{Type: flowcontrolv1.LimitResponseTypeReject},
			},
		},
	}, metav1.CreateOptions{}); err != nil {
		e.tb.Fatal(err)
	}
	all := []string{"*"}
	e.createFlowSchema(&flowcontrolv1.FlowSchema{ObjectMeta: name, Spec: flowcontrolv1.FlowSchemaSpec{
		PriorityLevelConfiguration: flowcontrolv1.PriorityLevelConfigurationReference{Name: name.Name},
		MatchingPrecedence:         8999, // just before service-accounts
		Rules: []flowcontrolv1.PolicyRulesWithSubjects{{
			Subjects:      account,
			ResourceRules: []flowcontrolv1.ResourcePolicyRule{{Verbs: all, APIGroups: all, Resources: all, Namespaces: all}},
		}},
	}})

	api := kubernetes.NewForConfigOrDie(e.api).CoreV1().RESTClient()
	testenv.Go(e.tb, func(ctx context.Context) error {
		var uploads sync.WaitGroup
		defer uploads.Wait()
		// An upload may come before the schema is in force, or be refused itself.
		for alarm.Sleep(ctx, 250*time.Millisecond) {
			body, unwritten := io.Pipe()
			context.AfterFunc(ctx, func() { _ = unwritten.Close() })
			uploads.Go(func() { api.Post().Namespace(e.namespace).Resource("configmaps").Body(body).Do(ctx) })
		}
		return nil
	})
}

func TestThrottledLeaderWaitsAsToldAndTheFlowSchemaFreesIt(t *testing.T) {
	t.Parallel()
	e := newElection(t)
	e.timings = timings{3 * time.Minute, 2 * time.Minute, quick.retry} // No Retry-After nears the term's end.
	account := e.plane.Account(t, e.namespace)
	account.Grant(t, e.namespace, leaseRule(nil, "get", "create", "update", "watch"),
		rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"configmaps"}, Verbs: []string{"create"}})
	e.api = account.Config
	schema := e.shippedFlowSchema()

	var seen exchanges
	var renewals atomic.Int64
	a := e.keelson(skipHold, countRenewals(&renewals), wrapTransport(seen.record)).start()
	term := a.leads()
	wantRenewals(t, term, &renewals, 1)
	testenv.Eventually(t, "the watch is open", func() bool { return len(seen.of("WATCH")) > 0 })
	connections := a.relay.Accepted()

	e.overload(schema.Spec.Rules[0].Subjects)
	testenv.Eventually(t, "the status shows a 429", func() bool { return apierrors.IsTooManyRequests(a.Status().Err) })
	uid := e.createFlowSchema(schema)
	testenv.Eventually(t, "a renewal matches the FlowSchema", func() bool {
		return slices.ContainsFunc(seen.of(http.MethodPut), func(x exchange) bool { return x.flowSchema == uid })
	})
	wantRenewals(t, term, &renewals, 2)
	if err := a.Status().Err; err != nil || a.relay.Accepted() != connections || a.log.Count("deadline") > 0 {
		t.Errorf("%d connections, then %d: %v", connections, a.relay.Accepted(), err)
	}
	writes := seen.of(http.MethodPut)
	for i, next := range writes[1:] {
		if last, waited := writes[i], next.sent.Sub(writes[i].answered); last.status == http.StatusTooManyRequests && (last.retryAfter == 0 || waited < last.retryAfter) {
			t.Errorf("waited %v after a Retry-After of %v", waited, last.retryAfter)
		}
	}

	// A first install uses every verb, and the overload goes on.
	a.stop()
	e.deleteLease()
	var fresh exchanges
	e.keelson(skipHold, wrapTransport(fresh.record)).start().leads()
	for _, verb := range []string{http.MethodGet, http.MethodPost, http.MethodPut, "WATCH"} {
		testenv.Eventually(t, "the server answers a "+verb, func() bool { return len(fresh.of(verb)) > 0 })
		if got := fresh.of(verb)[0]; got.flowSchema != uid || got.status == http.StatusTooManyRequests {
			t.Errorf("%+v, want the FlowSchema %s", got, uid)
		}
	}
}
