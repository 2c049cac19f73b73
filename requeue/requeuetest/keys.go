package requeuetest

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/keelson/keelson/internal/errclass"
	"github.com/keelson/keelson/internal/termcheck"
	"github.com/keelson/keelson/requeue"
)

// ForKeys returns a [World.Reconcile] that reconciles each key in turn. R is [requeue.Result] or
// controller-runtime's reconcile.Result. It panics for any other, and without a key.
//
// A result that asks to run again is granted that, though without the full delay. So is an
// error, unless it is terminal. To test a deletion, use [ForListed].
func ForKeys[K, R any](reconcile func(context.Context, K) (R, error), keys ...K) func(context.Context) error {
	mustKnowResult[R]()
	if len(keys) == 0 {
		panic("requeuetest: ForKeys needs a key")
	}
	return func(ctx context.Context) error { return reconcileEach(ctx, reconcile, keys) }
}

// ForListed is like [ForKeys], for the keys that list returns. A key that list stops returning is
// still reconciled until the term ends, as after its delete event. The next term does not hear of
// it, and neither does a new leader. So this finds a cleanup that relies on that event.
//
// List what a new leader would find, including the keys of an ExtraResync. When the run begins, that must be at least one.
func ForListed[K comparable, R any](reconcile func(context.Context, K) (R, error), list func(context.Context) ([]K, error)) func(context.Context) error {
	mustKnowResult[R]()
	var (
		listedIn *term
		keys     []K
	)
	return func(ctx context.Context) error {
		t := termOf(ctx)
		if t != listedIn {
			listedIn, keys = t, nil
		}
		listed, err := list(ctx)
		if err != nil {
			return fmt.Errorf("listing the keys: %w", err)
		}
		for _, key := range listed {
			if !slices.Contains(keys, key) {
				keys = append(keys, key)
			}
		}
		if len(keys) == 0 && t != nil && t.token == firstToken {
			return requeue.Terminal(errors.New("requeuetest: no key was listed, so nothing was reconciled"))
		}
		return reconcileEach(ctx, reconcile, keys)
	}
}

func mustKnowResult[R any]() {
	if result := reflect.TypeFor[R](); result != reflect.TypeFor[requeue.Result]() && !fromControllerRuntime(result, "Result") {
		panic(fmt.Sprintf("requeuetest: the result %v is not known: write a func(context.Context) error instead", result))
	}
}

func reconcileEach[K, R any](ctx context.Context, reconcile func(context.Context, K) (R, error), keys []K) error {
	var errs []error
	for _, key := range keys {
		if termcheck.Err(ctx) != nil {
			errs = append(errs, context.Cause(ctx))
			break
		}
		result, err := reconcile(ctx, key)
		if err == nil && asksAgain(reflect.ValueOf(result)) {
			err = errAgain
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// errAgain stands for a result that asks for another reconcile.
var errAgain = errors.New("it asked to run again")

// controller-runtime's types are recognised by name, so that this package does not link it.
func fromControllerRuntime(t reflect.Type, name string) bool {
	return t.PkgPath() == "sigs.k8s.io/controller-runtime/pkg/reconcile" && t.Name() == name
}

func asksAgain(result reflect.Value) bool {
	return slices.ContainsFunc([]string{"After", "RequeueAfter", "Requeue"}, func(name string) bool {
		field := result.FieldByName(name)
		return field.CanInt() && field.Int() > 0 || field.Kind() == reflect.Bool && field.Bool()
	})
}

// A retry is what a queue does about a reconcile's result. The greatest wins among several keys.
type retry int

const (
	never    retry = iota // it succeeded, or its error is terminal
	asked                 // it succeeded, and may be waiting for something or only checking now and then
	required              // it failed, or is pending
)

func retryOf(err error) retry {
	if err == nil || errclass.IsTerminal(err) {
		return never
	}
	if t := reflect.TypeOf(err); t.Kind() == reflect.Pointer && fromControllerRuntime(t.Elem(), "terminalError") {
		return never
	}
	switch err := err.(type) { //nolint:errorlint // This function is the walk.
	case interface{ Terminal() bool }:
	case interface{ Unwrap() error }:
		if inner := err.Unwrap(); inner != nil {
			return retryOf(inner)
		}
	case interface{ Unwrap() []error }:
		most := never
		for _, branch := range err.Unwrap() {
			most = max(most, retryOf(branch))
		}
		return most
	}
	if errors.Is(err, errAgain) {
		return asked
	}
	return required
}
