package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/keelson/keelson/examples/internal/caches"
	"github.com/keelson/keelson/examples/internal/cli"
	"github.com/keelson/keelson/requeue/informer"
)

const dryRunTimeout = 2 * time.Minute // for reading the cluster

// A plan is a cluster that reads from the real one, and only notes its writes.
type plan struct {
	*apiServer
	view  view
	lines map[cache.ObjectName]string
}

func (p *plan) note(verb string, s *corev1.Service, detail string) {
	name := cache.MetaObjectToName(s)
	p.lines[name] = fmt.Sprintf("%s %s: %s", verb, name, detail)
}

func (p *plan) create(ctx context.Context, s *corev1.Service) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	// Any other error proves nothing: this permission is optional.
	if namespace, err := p.kube.CoreV1().Namespaces().Get(ctx, s.Namespace, metav1.GetOptions{}); apierrors.IsNotFound(err) || err == nil && namespace.DeletionTimestamp != nil {
		return "", fmt.Errorf("the Service %s/%s could not be created: its namespace is missing or terminating", s.Namespace, s.Name)
	}
	detail := "for " + claimName(s)
	if pin(s) != "" {
		detail += ", at " + pin(s)
	}
	p.note("create", s, detail)
	return "", nil
}

func (p *plan) update(_ context.Context, s *corev1.Service) (string, error) {
	have := p.view.service(cache.MetaObjectToName(s))
	fields := slices.Concat(changedKeys("label", have.Labels, s.Labels), changedKeys("annotation", have.Annotations, s.Annotations))
	for field, same := range map[string]bool{
		"type": have.Spec.Type == s.Spec.Type, "selector": maps.Equal(have.Spec.Selector, s.Spec.Selector),
		"ports": equality.Semantic.DeepEqual(have.Spec.Ports, s.Spec.Ports),
	} {
		if !same {
			fields = append(fields, field)
		}
	}
	slices.Sort(fields)
	p.note("change", s, strings.Join(fields, ", "))
	return "", nil
}

func changedKeys(kind string, before, after map[string]string) (changed []string) {
	all := map[string]string{}
	maps.Copy(all, before)
	maps.Copy(all, after)
	for key := range all {
		if before[key] != after[key] {
			changed = append(changed, kind+" "+key)
		}
	}
	return changed
}

func (p *plan) remove(ctx context.Context, s *corev1.Service, cached *claim) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if err := p.confirm(ctx, claimName(s), cached); err != nil {
		return fmt.Errorf("keeping Service %s/%s: %w", s.Namespace, s.Name, err)
	}
	detail := "it has no address"
	if address(s) != "" {
		detail = "it has " + address(s)
	}
	p.note("delete", s, detail)
	return nil
}

func (*plan) record(context.Context, *claim, string, string, string) {}

// printPlan reconciles each key against what the cluster holds now, and prints the writes.
func (a *app) printPlan(ctx context.Context, out io.Writer) error {
	v, err := a.readCluster(ctx)
	if err != nil {
		return fmt.Errorf("%w\nthis was a dry run: nothing was written", err)
	}
	var lines []string
	var failures []error
	p := &plan{apiServer: a.newAPIServer(), view: v, lines: map[cache.ObjectName]string{}}
	// The first round starts the brake's delay, and the second comes after that.
	for round := range 2 {
		r, now := a.newReconciler(v), time.Now().Add(time.Duration(round-1)*3*brakeDelay)
		r.cluster, r.now, failures = p, func() time.Time { return now }, nil
		for _, key := range v.allKeys() {
			_, err := r.reconcile(ctx, key)
			failures = append(failures, err)
		}
	}
	counts := map[string]int{}
	for _, line := range p.lines {
		verb, _, _ := strings.Cut(line, " ")
		lines, counts[verb] = append(lines, line), counts[verb]+1
	}
	held := a.brake.holding(v)
	for _, name := range held {
		lines = append(lines, "hold "+name+": nothing asks for it, but the brake on mass deletion keeps it")
	}
	slices.Sort(lines)

	measuring, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	if err := a.usageReader.measure(measuring); err != nil {
		failures = append(failures, fmt.Errorf("the barrier would stay closed, and none of this would happen: %w", err))
	} else {
		usage := a.usageReader.last.Load().usage(v)
		lines = append(lines, fmt.Sprintf("The pool %s has %d addresses, and %d are in use.", a.pool, usage.Available, usage.InUse))
	}
	lines = append(lines, fmt.Sprintf("Dry run: nothing was written. Services to create: %d, change: %d, delete: %d, hold: %d.",
		counts["create"], counts["change"], counts["delete"], len(held)))
	for i, line := range lines {
		lines[i] = cli.Printable(line)
	}
	_, err = fmt.Fprintln(out, strings.Join(lines, "\n"))
	return errors.Join(append(failures, err, ctx.Err())...)
}

// readCluster returns a view that no longer changes.
func (a *app) readCluster(ctx context.Context) (view, error) {
	ctx, cancel := context.WithTimeout(ctx, dryRunTimeout)
	defer cancel()
	if err := a.checkCluster(ctx); err != nil {
		return view{}, err
	}
	s, informers, _, err := a.newSession()
	if err != nil {
		return view{}, err
	}
	defer informer.Start(ctx, informers...)()
	if !filled(ctx, informers) {
		return view{}, fmt.Errorf("read the Services and ProviderLeasedIPs: %w", ctx.Err())
	}
	return s.view, nil
}

func (v view) allKeys() (keys []string) {
	for _, c := range v.allClaims() {
		keys = append(keys, v.keysOfClaim(c)...)
	}
	for _, s := range caches.All[*corev1.Service](v.services) {
		keys = append(keys, v.keysOfService(s)...)
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}
