package main

import (
	"hash/maphash"
	"maps"
	"slices"
	"strconv"
	"strings"

	"k8s.io/client-go/tools/cache"

	"github.com/keelson/keelson/examples/internal/caches"
)

// Services and pods find each other through indexes, since comparing each with
// each is quadratic. A cluster's selectors use few different sets of label keys,
// and for one such shape a pod fits exactly one selector.

const (
	byShape     = "shape"
	bySelection = "selection"
)

// A shape is a selector's keys, in order and joined by commas. No label's key
// holds a comma or an equals sign.
type shape string

// selection spells out the selector of this shape that some labels fit, if any.
// An empty selector selects nothing.
func (s shape) selection(namespace string, label func(key string) (value uint64, has bool)) []string {
	parts := []string{namespace}
	for key := range strings.SplitSeq(string(s), ",") {
		value, has := label(key)
		if !has {
			return nil
		}
		parts = append(parts, key+"="+strconv.FormatUint(value, 36))
	}
	return []string{strings.Join(parts, ",")}
}

func (s shape) ofPod(p *pod) []string { return s.selection(p.Namespace, p.label) }

// A label is a pod's key and value as hashes, which are small however long those are. Their seed
// is secret, so nobody can choose two that collide.
type label struct{ key, value uint64 }

var labelSeed = maphash.MakeSeed()

func hashOf(text string) uint64 { return maphash.String(labelSeed, text) }

func (p *pod) label(key string) (value uint64, has bool) {
	wanted := hashOf(key)
	for _, l := range p.labels {
		if l.key == wanted {
			return l.value, true
		}
	}
	return 0, false
}

func (s *service) shape() shape {
	return shape(strings.Join(slices.Sorted(maps.Keys(s.selector)), ","))
}

func (s *service) selection() []string {
	return s.shape().selection(s.Namespace, func(key string) (uint64, bool) {
		value, has := s.selector[key]
		return hashOf(value), has
	})
}

// selecting returns the Services that select a pod.
func (v *view) selecting(p *pod) (services []*service) {
	for _, keys := range v.services.ListIndexFuncValues(byShape) {
		for _, selection := range shape(keys).ofPod(p) {
			services = append(services, caches.By[*service](v.services, bySelection, selection)...)
		}
	}
	return services
}

// selected returns a Service's pods. They get an index for each shape when it is
// first asked for, which lasts as long as the view.
func (v *view) selected(s *service) []*pod {
	selection, shape := s.selection(), s.shape()
	if selection == nil || v.pods == nil {
		return nil
	}
	index := byShape + " " + string(shape)
	_ = v.pods.AddIndexers(cache.Indexers{index: caches.Index(shape.ofPod)}) // It fails only if the index exists.
	return caches.By[*pod](v.pods, index, selection[0])
}
