package e2e

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	extensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	extensions "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/keelson/keelson/internal/alarm"
	"github.com/keelson/keelson/internal/testing/controlplane"
	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/leader"
)

func syncLimit(d time.Duration) func(*ctrl.Options) {
	return func(options *ctrl.Options) { options.Controller.CacheSyncTimeout = d }
}

func nothing(context.Context, ctrl.Request) (ctrl.Result, error) { return ctrl.Result{}, nil }

func signal(to chan<- struct{}) reconcile.Func {
	return func(context.Context, ctrl.Request) (ctrl.Result, error) {
		to <- struct{}{}
		return ctrl.Result{}, nil
	}
}

func (e *election) widget(version string) *unstructured.Unstructured {
	obj := &unstructured.Unstructured{}
	obj.SetGroupVersionKind(schema.GroupVersionKind{Group: e.namespace + ".example.com", Version: version, Kind: "Widget"})
	return obj
}

func convert(w http.ResponseWriter, r *http.Request) {
	var review extensionsv1.ConversionReview
	err := json.NewDecoder(r.Body).Decode(&review)
	review.Response = &extensionsv1.ConversionResponse{UID: review.Request.UID, Result: metav1.Status{Status: metav1.StatusSuccess}}
	for _, raw := range review.Request.Objects {
		obj := &unstructured.Unstructured{}
		err = errors.Join(err, obj.UnmarshalJSON(raw.Raw))
		obj.SetAPIVersion(review.Request.DesiredAPIVersion)
		review.Response.ConvertedObjects = append(review.Response.ConvertedObjects, runtime.RawExtension{Object: obj})
	}
	w.Header().Set("Content-Type", "application/json")
	if err = errors.Join(err, json.NewEncoder(w).Encode(review)); err != nil {
		panic(err)
	}
}

// widgetsBehindAWebhook stores one Widget as v1. Reading it as v2 needs a conversion webhook,
// whose CA the server lacks until inject is called.
func (e *election) widgetsBehindAWebhook() (inject func(context.Context) error) {
	webhook := httptest.NewUnstartedServer(http.HandlerFunc(convert))
	webhook.Config.ErrorLog = log.New(io.Discard, "", 0)
	webhook.StartTLS()
	e.tb.Cleanup(webhook.Close)

	widget, crds := e.widget("v1"), extensions.NewForConfigOrDie(e.plane.Admin).ApiextensionsV1().CustomResourceDefinitions()
	group, anything := widget.GroupVersionKind().Group, &extensionsv1.CustomResourceValidation{OpenAPIV3Schema: &extensionsv1.JSONSchemaProps{Type: "object"}}
	_, err := crds.Create(e.tb.Context(), &extensionsv1.CustomResourceDefinition{
		ObjectMeta: metav1.ObjectMeta{Name: "widgets." + group},
		Spec: extensionsv1.CustomResourceDefinitionSpec{
			Group: group, Scope: extensionsv1.NamespaceScoped, Names: extensionsv1.CustomResourceDefinitionNames{Plural: "widgets", Kind: "Widget"},
			Versions: []extensionsv1.CustomResourceDefinitionVersion{
				{Name: "v1", Served: true, Storage: true, Schema: anything}, {Name: "v2", Served: true, Schema: anything},
			},
			Conversion: &extensionsv1.CustomResourceConversion{Strategy: extensionsv1.WebhookConverter, Webhook: &extensionsv1.WebhookConversion{
				ClientConfig: &extensionsv1.WebhookClientConfig{URL: &webhook.URL}, ConversionReviewVersions: []string{"v1"},
			}},
		},
	}, metav1.CreateOptions{})
	e.configMaps().check(err)
	widget.SetName("w")
	widget.SetLabels(map[string]string{"watched": "yes"})
	widgets := dynamic.NewForConfigOrDie(e.plane.Admin).Resource(schema.GroupVersionResource{Group: group, Version: "v1", Resource: "widgets"}).Namespace(e.namespace)
	testenv.Eventually(e.tb, "a Widget is stored", func() bool {
		_, err := widgets.Create(e.tb.Context(), widget, metav1.CreateOptions{})
		return err == nil
	})

	return func(ctx context.Context) error {
		ca, err := json.Marshal(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: webhook.Certificate().Raw}))
		if err == nil {
			patch := fmt.Appendf(nil, `{"spec": {"conversion": {"webhook": {"clientConfig": {"caBundle": %s}}}}}`, ca)
			_, err = crds.Patch(ctx, "widgets."+group, types.MergePatchType, patch, metav1.PatchOptions{})
		}
		return err
	}
}

// cert-manager#3251. An index makes the informer exist before the manager starts.
func TestLeaderOnlyRunnableCanCureAType(t *testing.T) {
	t.Parallel()
	together(t, []string{"watched", "indexed", "taken in Setup"}, func(t *testing.T, use string) {
		e := newElection(t)
		e.timings = standard
		inject, reconciled := e.widgetsBehindAWebhook(), make(chan struct{}, 100)
		m := e.manager(e.api, e.keelson(skipHold), func(mgr ctrl.Manager) error {
			var err error
			if use == "taken in Setup" {
				_, err = mgr.GetCache().GetInformer(context.Background(), e.widget("v2"))
			}
			return errors.Join(err, mgr.Add(manager.RunnableFunc(inject)),
				ctrl.NewControllerManagedBy(mgr).Named(e.namespace).For(e.widget("v2")).Complete(signal(reconciled)))
		}, time.Minute)
		if use == "indexed" {
			testenv.Eventually(t, "the index is added", func() bool {
				return m.GetFieldIndexer().IndexField(t.Context(), e.widget("v2"), "x", func(client.Object) []string { return nil }) == nil
			})
		}
		m.start()
		testenv.Receive(t, "a reconcile", reconciled)
	})
}

func TestUnlistableTypeAffectsOnlyItsReaders(t *testing.T) {
	t.Parallel()
	e := newElection(t)
	e.timings = standard
	e.configMaps().create("a", "1")
	api, secrets := newTraffic(e.api, "secrets")
	var m managed
	read := func(ctx context.Context) error { return m.GetClient().List(ctx, &corev1.SecretList{}) }
	reconciled, reads, everyReplica := make(chan struct{}, 100), make(chan error, 100), make(chan context.Context, 1)
	m = e.manager(api, e.keelson(skipHold), func(mgr ctrl.Manager) error {
		return errors.Join(e.controller(signal(reconciled))(mgr), mgr.Add(manager.RunnableFunc(func(context.Context) error {
			reads <- read(context.Background())
			return nil
		})))
	}, time.Minute, syncLimit(10*time.Second))
	e.configMaps().check(m.Add(everywhere{func(ctx context.Context) error { everyReplica <- ctx; return nil }}))
	m.start()
	testenv.Receive(t, "a reconcile", reconciled)
	e.configMaps().check(testenv.Receive(t, "a read", reads))

	secrets.unavailable.Store(true)
	e.deleteLease()
	testenv.Receive(t, "a reconcile in the next term", reconciled)
	token := m.Status().Token
	if err := read(testenv.Receive(t, "a context", everyReplica)); err != nil {
		t.Errorf("a Runnable that needs no election was held back: %v", err)
	}
	if err := fmt.Sprint(testenv.Receive(t, "a read", reads)); !strings.Contains(err, "*v1.Secret") || !strings.Contains(err, "unable to handle") {
		t.Errorf("the read gave %s", err)
	}
	if s := m.Status(); s.Token != token || !strings.Contains(fmt.Sprint(s.Waiting), "*v1.Secret") || m.log.Count("type=*v1.Secret") != 1 {
		t.Errorf("%+v", s)
	}
	informer, err := m.GetCache().GetInformer(t.Context(), &corev1.Secret{}, cache.BlockUntilSynced(false))
	if err != nil || informer.HasSynced() {
		t.Errorf("an informer that is not current passes as synced: %v", err)
	}
	secrets.unavailable.Store(false)
	testenv.Eventually(t, "it can be read again", func() bool { return read(t.Context()) == nil && m.Status().Waiting == nil })
}

func TestLeaderWhoseControllerCannotStartGivesWay(t *testing.T) {
	t.Parallel()
	together(t, []string{"unavailable", "no CRD", "never readable", "read by a handler", "a kept informer"}, func(t *testing.T, fault string) {
		build := func(e *election, c *candidate) managed {
			api, traffic := newTraffic(e.api, "configmaps")
			setup := e.controller(nothing)
			switch fault {
			case "unavailable":
				traffic.unavailable.Store(true)
			case "no CRD":
				setup = func(mgr ctrl.Manager) error {
					return ctrl.NewControllerManagedBy(mgr).Named(e.namespace).For(e.widget("v1")).Complete(reconcile.Func(nothing))
				}
			case "never readable":
				api = e.plane.Account(t, e.namespace).Config
			case "read by a handler":
				traffic.unavailable.Store(true)
				_, err := e.plane.Client.CoreV1().Secrets(e.namespace).Create(t.Context(), &corev1.Secret{ObjectMeta: labelled("s", "", "yes").ObjectMeta}, metav1.CreateOptions{})
				e.configMaps().check(err)
				setup = func(mgr ctrl.Manager) error {
					return ctrl.NewControllerManagedBy(mgr).Named(e.namespace).Watches(&corev1.Secret{},
						handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, _ client.Object) []ctrl.Request {
							for ctx.Err() == nil && mgr.GetClient().List(ctx, &corev1.ConfigMapList{}) != nil {
								alarm.Sleep(ctx, time.Second)
							}
							return nil
						})).Complete(reconcile.Func(nothing))
				}
			default:
				traffic.unavailable.Store(true)
				setup = func(ctrl.Manager) error { return nil }
			}
			m := e.manager(api, c, setup, time.Minute, syncLimit(3*time.Second))
			if fault == "a kept informer" {
				_, err := m.GetCache().GetInformer(t.Context(), &corev1.ConfigMap{})
				e.configMaps().check(err)
			}
			return m.start()
		}
		e, alone := newElection(t), newElection(t)
		e.timings = standard
		ends := make(chan error, 100)
		m := build(e, e.keelson(skipHold, func(cfg *leader.Config) { cfg.Hooks.TermEnded = func(end leader.TermEnd) { ends <- end.Cause } }))
		unelected := build(alone, &candidate{election: alone})
		testenv.Eventually(t, "it says what it waits for", func() bool { return m.Status().Waiting != nil })
		standby := e.keelson().start()

		kind := map[bool]string{false: "ConfigMap", true: "Widget"}[fault == "no CRD"]
		if cause := testenv.Receive(t, "the end of its term", ends); !errors.Is(cause, leader.ErrSteppedDown) || !strings.Contains(cause.Error(), kind) {
			t.Errorf("the term ended with %v", cause)
		}
		if standby.leads(); m.run.Returned() {
			t.Errorf("Start returned %v", m.run.Wait())
		}
		if err := unelected.run.Wait(); !strings.Contains(fmt.Sprint(err), kind) {
			t.Errorf("without an elector, Start returned %v", err)
		}
	})
}

// These ways to read a cache pass no gate, so the term's work waits for them.
func TestCacheThatIsReadDirectlyIsCurrentToo(t *testing.T) {
	t.Parallel()
	together(t, []string{"a custom cache", "an informer that was kept"}, func(t *testing.T, way string) {
		e, old := withOldLeader(t, controlplane.Shared(t))
		api, lag := newLag(t, e.api)
		var read func(context.Context) bool
		var custom cache.Cache
		seen := make(chan bool, 100)
		m := e.manager(api, e.keelson(), func(mgr ctrl.Manager) error {
			return mgr.Add(manager.RunnableFunc(func(ctx context.Context) error { seen <- read(ctx); return nil }))
		}, time.Minute, func(options *ctrl.Options) {
			options.Cache.DefaultNamespaces = nil
			options.Cache.ByObject = map[client.Object]cache.ByObject{&corev1.ConfigMap{}: {Field: fields.OneTermEqualSelector("metadata.namespace", e.namespace)}}
			if way == "a custom cache" {
				options.NewCache = func(cfg *rest.Config, opts cache.Options) (c cache.Cache, err error) {
					custom, err = cache.New(cfg, opts)
					return custom, err
				}
			}
		})
		kept, err := m.GetCache().GetInformer(t.Context(), &corev1.ConfigMap{})
		e.configMaps().check(err)
		read = func(ctx context.Context) bool {
			if custom != nil {
				return m.GetCache() == custom && custom.Get(ctx, client.ObjectKey{Namespace: e.namespace, Name: "c"}, &corev1.ConfigMap{}) == nil
			}
			store, ok := kept.(toolscache.SharedInformer)
			return ok && len(store.GetStore().ListKeys()) == 3
		}
		m.start().follows(old.Status().Identity)
		lag.begin(t)
		e.configMaps().create("c", "1")
		old.stop()
		testenv.Eventually(t, "it waits or works", func() bool { return m.Status().Waiting != nil || len(seen) > 0 })
		again, err := m.GetCache().GetInformer(t.Context(), &corev1.ConfigMap{}, cache.BlockUntilSynced(false))
		if _, shared := again.(toolscache.SharedIndexInformer); err != nil || !shared {
			t.Errorf("while it catches up, the informer is a %T: %v", again, err)
		}
		if !testenv.Receive(t, "the Runnable", seen) {
			t.Error("it missed the last write")
		}
	})
}

func TestProbeForAnOptionalTypeIsNoWait(t *testing.T) {
	t.Parallel()
	e := newElection(t)
	var m managed
	m = e.manager(e.api, e.keelson(skipHold), func(mgr ctrl.Manager) error {
		return mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
			_, err := mgr.GetCache().GetInformer(ctx, e.widget("v1"))
			return fmt.Errorf("missing: %v, waiting: %v", meta.IsNoMatchError(err), m.Status().Waiting != nil)
		}))
	}, time.Minute)
	if err := m.start().run.Wait(); !strings.Contains(fmt.Sprint(err), "missing: true, waiting: false") {
		t.Errorf("Start returned %v", err)
	}
}

func TestIndexComesBackAfterRemoveInformer(t *testing.T) {
	t.Parallel()
	e := newElection(t)
	e.configMaps().create("a", "1")
	results := make(chan error, 100)
	var terms atomic.Int32
	e.manager(e.api, e.keelson(skipHold), func(mgr ctrl.Manager) error {
		return errors.Join(
			mgr.GetFieldIndexer().IndexField(t.Context(), &corev1.ConfigMap{}, "value", func(client.Object) []string { return []string{"x"} }),
			mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
				results <- errors.Join(
					mgr.GetClient().List(ctx, &corev1.ConfigMapList{}, client.MatchingFields{"value": "x"}),
					mgr.GetCache().RemoveInformer(ctx, &corev1.ConfigMap{}))
				if terms.Add(1) < 3 {
					leader.StepDown(ctx, nil)
				}
				return nil
			})))
	}, time.Minute).start()
	for range 3 {
		e.configMaps().check(testenv.Receive(t, "a list", results))
	}
}

func TestFailureOfAnotherRunnableStopsTheLeaderBeforeTheCache(t *testing.T) {
	t.Parallel()
	e := newElection(t)
	e.timings = standard
	e.configMaps().create("a", "1")
	started, finish, errBroken := make(chan context.Context, 100), make(chan struct{}), errors.New("broken")
	m := e.manager(e.api, e.keelson(skipHold), e.controller(func(ctx context.Context, _ ctrl.Request) (ctrl.Result, error) {
		started <- ctx
		<-finish
		return ctrl.Result{}, nil
	}), testenv.Timeout)
	fail := make(chan error)
	e.configMaps().check(m.Add(everywhere{func(context.Context) error { return <-fail }}))
	m.start()
	term := testenv.Receive(t, "a reconcile", started)
	fail <- errBroken
	wantEnd(t, term, context.Canceled)

	e.configMaps().create("late", "1")
	testenv.Eventually(t, "the cache sees a new object", func() bool {
		return m.GetClient().Get(t.Context(), client.ObjectKey{Namespace: e.namespace, Name: "late"}, &corev1.ConfigMap{}) == nil
	})
	close(finish)
	if err := m.run.Wait(); !errors.Is(err, errBroken) || e.holder() != "" {
		t.Errorf("the holder is %q, and Start returned %v", e.holder(), err)
	}
}
