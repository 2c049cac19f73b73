package main

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"pgregory.net/rapid"

	"github.com/keelson/keelson/examples/internal/caches"
	"github.com/keelson/keelson/internal/testing/apptest"
)

func labelled(namespace, name string, set map[string]string) *pod {
	return digestPod(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: set}})
}

func TestSelectionAgreesWithKubernetesThroughAnyChange(t *testing.T) {
	sets := rapid.MapOf(rapid.SampledFrom([]string{"a", "b", "a.b/c"}), rapid.SampledFrom([]string{"", "a", "b"}))
	names := rapid.SampledFrom([]string{"a", "b"})
	rapid.Check(t, func(t *rapid.T) {
		v, labelsOf := viewOf(serviceOn("web", ip10, false), podOn("other", nodeA, true)), map[*pod]labels.Set{}
		for range 12 {
			namespace, name, set := names.Draw(t, "namespace"), names.Draw(t, "name"), sets.Draw(t, "labels")
			store, o := v.services, metav1.Object(&service{header: named(namespace, name, 0), selector: set})
			if rapid.Bool().Draw(t, "pod") {
				p := labelled(namespace, name, set)
				store, o, labelsOf[p] = v.pods, p, set
			}
			if err := store.Update(o); err != nil {
				t.Fatal(err)
			}
			for _, s := range caches.All[*service](v.services) {
				for _, p := range caches.All[*pod](v.pods) {
					want := s.Namespace == p.Namespace && len(s.selector) > 0 && labels.SelectorFromSet(s.selector).Matches(labelsOf[p])
					if slices.Contains(v.selected(s), p) != want || slices.Contains(v.selecting(p), s) != want {
						t.Fatalf("%v in %s on %v in %s: want %v", s.selector, s.Namespace, p.labels, p.Namespace, want)
					}
				}
			}
		}
	})
}

// All are in one namespace, and every selector has a label that every pod has.
func TestASyncReadsInProportionToTheCluster(t *testing.T) {
	sync := func(services int) (read int) {
		var objects []metav1.Object
		for i := range services {
			s := serviceOn(fmt.Sprint("app-", i), fmt.Sprintf("198.19.%d.%d", i/250, i%250), true)
			s.selector["a-release"], objects = "shared", append(objects, s)
			for _, node := range allNodes {
				p := podOn(s.Name, node, true)
				p.labels, objects = append(p.labels, label{hashOf("a-release"), hashOf("shared")}), append(objects, p)
			}
		}
		v := viewOf(objects...)
		v.services, v.pods = apptest.CountingIndexer{Indexer: v.services, Read: &read}, apptest.CountingIndexer{Indexer: v.pods, Read: &read}
		for _, p := range caches.All[*pod](v.pods) {
			keys := v.podKeys(p)
			if len(keys) != 1 || v.place(v.holders(keys[0]), announcement{}, time.Time{}).node == "" {
				t.Fatalf("%s has the keys %v, or they have no node", p.Name, keys)
			}
		}
		return read
	}
	if small, large := sync(30), sync(300); large > 10*small {
		t.Errorf("it read %d objects, and %d in a cluster ten times as large", small, large)
	}
}
