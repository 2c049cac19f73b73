package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"

	"github.com/keelson/keelson/internal/testing/apptest"
	"github.com/keelson/keelson/internal/testing/controlplane"
	"github.com/keelson/keelson/requeue"
	"github.com/keelson/keelson/requeue/requeuetest"
)

// swept is the world of one Service. With deleted, it has been served, and then deleted.
func swept(t *testing.T, deleted bool) requeuetest.Config {
	plane := controlplane.Shared(t)
	server, namespace := apptest.ForBubbles(t, plane.Admin), plane.Namespace(t)
	const key, serving = "web", "80/TCP [] ROUND_ROBIN TCP [10.0.0.11]"
	return requeuetest.Config{Synctest: true, Setup: func(t testing.TB, wrap requeuetest.Wrapper) requeuetest.World {
		config := rest.CopyConfig(server)
		config.Wrap(wrap)
		kube := coreclient.NewForConfigOrDie(config)
		f := fixtureOn(t, kube, kube, namespace)
		f.options.poll, f.octavia.Takes = ptr.To(time.Second), 100*time.Millisecond
		f.env.api.HTTPClient, f.env.addresses = http.Client{Transport: wrap(f.octavia)}, apptest.SweptAddresses(f.neutron, wrap)
		f.create(key)
		t.Cleanup(func() { f.remove(key) })

		var c *controller
		w := requeuetest.World{
			StartTerm: func(context.Context) (err error) {
				if c, err = newController(f.options, f.env); err != nil {
					return err
				}
				return c.nodes.Add(&member{address: netip.MustParseAddr("10.0.0.11")})
			},
			Reconcile: requeuetest.ForListed(
				func(ctx context.Context, key string) (requeue.Result, error) { return c.reconcile(ctx, key) },
				func(ctx context.Context) ([]string, error) { return f.resync(ctx, c) }),
			Check: func(context.Context) error {
				lbs, ips := f.inCloud("")
				switch s := f.get(key); {
				case deleted && s == nil && len(lbs)+len(ips) == 0:
				case !deleted && slices.Equal(f.serving(key), []string{serving}) && len(s.Finalizers) == 1:
				default:
					return fmt.Errorf("the Service is %+v, and the cloud has %+v and %+v", s, lbs, ips)
				}
				return nil
			},
		}
		if deleted {
			must(t, w.StartTerm(t.Context()))
			f.awaitEvery(time.Second, "it is served", func() bool { return w.Reconcile(t.Context()) == nil })
			f.delete(key)
		}
		return w
	}}
}

// resync fills the controller's cache, and returns the keys that its queue would list.
func (f *fixture) resync(ctx context.Context, c *controller) ([]string, error) {
	list, err := f.services.List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	keys, err := c.keysInTheCloud(ctx)
	err = errors.Join(err, c.services.Replace(nil, ""))
	for _, s := range list.Items {
		keys, err = append(keys, s.Namespace+"/"+s.Name), errors.Join(err, c.services.Add(&s))
	}
	return keys, err
}

// remove deletes a Service, whatever finalizers it has, even after the test's context has ended.
func (f *fixture) remove(name string) {
	ctx := context.Background()
	if s, err := f.services.Get(ctx, name, metav1.GetOptions{}); err == nil {
		s.Finalizers = nil
		_, err = f.services.Update(ctx, s, metav1.UpdateOptions{})
		must(f.t, errors.Join(err, f.services.Delete(ctx, name, metav1.DeleteOptions{})))
	}
}

func TestItConvergesWhereverItIsInterrupted(t *testing.T) {
	t.Run("serving", func(t *testing.T) { requeuetest.Sweep(t, swept(t, false)) })
	t.Run("deleting", func(t *testing.T) { requeuetest.Sweep(t, swept(t, true)) })
}
