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
// error, unless it is terminal.
func ForKeys[K, R any](reconcile func(context.Context, K) (R, error), keys ...K) func(context.Context) error {
	if result := reflect.TypeFor[R](); result != reflect.TypeFor[requeue.Result]() && !fromControllerRuntime(result, "Result") {
		panic(fmt.Sprintf("requeuetest: ForKeys does not know the result %v: write a func(context.Context) error instead", result))
	}
	if len(keys) == 0 {
		panic("requeuetest: ForKeys needs a key")
	}
	return func(ctx context.Context) error {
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
