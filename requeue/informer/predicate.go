package informer

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// FilterUpdates returns source with a predicate: an update queues keys only if that returns
// true, and so does any earlier one. It must not block.
//
// Creations, deletions and resyncs always queue keys. So does an object that was replaced
// by another of the same name, which an informer may report as an update.
func FilterUpdates[T metav1.Object, K comparable](source Source[K], predicate func(before, after T) bool) Source[K] {
	if predicate == nil {
		source.err = cmp.Or(source.err, errors.New("FilterUpdates needs a predicate"))
		return source
	}
	source.err = cmp.Or(source.err, checkType[T](source.holds, "its predicate"))
	earlier := source.wakes
	source.wakes = func(before, after any) bool {
		x, okX := before.(T)
		y, okY := after.(T)
		if !okX || !okY || x.GetUID() != y.GetUID() {
			return true
		}
		return (earlier == nil || earlier(before, after)) && predicate(x, y)
	}
	return source
}

// GenerationChanged is a predicate for [FilterUpdates] that passes changes to an object's
// spec, and the start of its deletion. It leaves out changes to status and metadata. For a
// type that has no generation, such as ConfigMap, it passes everything.
func GenerationChanged(before, after metav1.Object) bool {
	return after.GetGeneration() == 0 || before.GetGeneration() != after.GetGeneration() ||
		(before.GetDeletionTimestamp() == nil) != (after.GetDeletionTimestamp() == nil)
}

// checkType refuses a function that needs a T, if the informer is known to hold something else.
func checkType[T metav1.Object](holds reflect.Type, function string) error {
	if needs := reflect.TypeFor[T](); holds != nil && holds.Kind() != reflect.Interface && !holds.AssignableTo(needs) {
		return fmt.Errorf("the informer holds %v, and %s needs %v", holds, function, needs)
	}
	return nil
}
