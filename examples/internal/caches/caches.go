// Package caches gives types to the contents of an informer's cache.
package caches

import "k8s.io/client-go/tools/cache"

// Index returns an index of the objects of type T, which leaves out all others.
func Index[T any](values func(T) []string) cache.IndexFunc {
	return func(obj any) ([]string, error) {
		if typed, ok := obj.(T); ok {
			return values(typed), nil
		}
		return nil, nil
	}
}

// Get returns the object with a key, or the zero T. Here and in [By], a nil cache is empty.
func Get[T any](from cache.Indexer, key string) (found T) {
	if from != nil {
		obj, _, _ := from.GetByKey(key) // An informer's store has no errors.
		found, _ = obj.(T)
	}
	return found
}

// By returns the objects that have a value in an index, in no order.
func By[T any](from cache.Indexer, index, value string) []T {
	if from == nil {
		return nil
	}
	objects, _ := from.ByIndex(index, value) // It fails only for an unknown index.
	return typed[T](objects)
}

// All returns every object, in no order.
func All[T any](from cache.Indexer) []T { return typed[T](from.List()) }

func typed[T any](objects []any) []T {
	all := make([]T, 0, len(objects))
	for _, obj := range objects {
		if t, ok := obj.(T); ok {
			all = append(all, t)
		}
	}
	return all
}
