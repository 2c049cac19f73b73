package leadertest

import (
	"context"

	jsonpatch "github.com/evanphx/json-patch/v5"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	applyv1 "k8s.io/client-go/applyconfigurations/coordination/v1"
)

// leases implements client-go's LeaseInterface.
type leases struct {
	client    *Client
	namespace string
}

func (l leases) key(name string) types.NamespacedName {
	return types.NamespacedName{Namespace: l.namespace, Name: name}
}

func (l leases) Get(ctx context.Context, name string, _ metav1.GetOptions) (*coordinationv1.Lease, error) {
	return send(ctx, l.client, "get", name, func() (*coordinationv1.Lease, error) {
		return l.client.server.get(l.key(name))
	})
}

func (l leases) List(ctx context.Context, opts metav1.ListOptions) (*coordinationv1.LeaseList, error) {
	sel, err := newSelector(l.namespace, opts)
	if err != nil {
		return nil, err
	}
	return send(ctx, l.client, "list", "", func() (*coordinationv1.LeaseList, error) {
		return l.client.server.list(sel), nil
	})
}

func (l leases) Watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	w, err := send(ctx, l.client, "watch", "", func() (*watcher, error) {
		return l.client.openWatch(ctx, l.namespace, opts)
	})
	if err != nil {
		return nil, err
	}
	return w, nil
}

func (l leases) Create(ctx context.Context, sent *coordinationv1.Lease, opts metav1.CreateOptions) (*coordinationv1.Lease, error) {
	lease, err := received(l.namespace, sent, opts.DryRun)
	if err != nil {
		return nil, err
	}
	return send(ctx, l.client, "create", "", func() (*coordinationv1.Lease, error) {
		return l.client.server.create(lease)
	})
}

func (l leases) Update(ctx context.Context, sent *coordinationv1.Lease, opts metav1.UpdateOptions) (*coordinationv1.Lease, error) {
	lease, err := received(l.namespace, sent, opts.DryRun)
	if err != nil {
		return nil, err
	}
	return send(ctx, l.client, "update", lease.Name, func() (*coordinationv1.Lease, error) {
		s := l.client.server
		if _, exists := s.leases[keyOf(lease)]; !exists && lease.UID == "" {
			if err := l.client.authorize("create", lease.Name); err != nil {
				return nil, err
			}
		}
		return s.update(lease)
	})
}

func (l leases) Delete(ctx context.Context, name string, opts metav1.DeleteOptions) error {
	if len(opts.DryRun) > 0 {
		return unsupported("dry runs")
	}
	_, err := send(ctx, l.client, "delete", name, func() (struct{}, error) {
		return struct{}{}, l.client.server.delete(l.key(name), opts.Preconditions)
	})
	return err
}

func (l leases) DeleteCollection(ctx context.Context, opts metav1.DeleteOptions, which metav1.ListOptions) error {
	if len(opts.DryRun) > 0 {
		return unsupported("dry runs")
	}
	sel, err := newSelector(l.namespace, which)
	if err != nil {
		return err
	}
	_, err = send(ctx, l.client, "deletecollection", "", func() (struct{}, error) {
		s := l.client.server
		for _, lease := range s.list(sel).Items {
			if err := s.delete(keyOf(&lease), opts.Preconditions); err != nil {
				return struct{}{}, err
			}
		}
		return struct{}{}, nil
	})
	return err
}

func (l leases) Patch(
	ctx context.Context, name string, kind types.PatchType, body []byte, opts metav1.PatchOptions, subresources ...string,
) (*coordinationv1.Lease, error) {
	if kind != types.JSONPatchType || len(subresources) > 0 {
		return nil, unsupported("any patch but a JSON patch of a Lease")
	}
	patch, err := jsonpatch.DecodePatch(body)
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	return send(ctx, l.client, "patch", name, func() (*coordinationv1.Lease, error) {
		lease, err := l.client.server.patched(l.key(name), patch)
		if err == nil {
			lease, err = received(l.namespace, lease, opts.DryRun)
		}
		if err != nil {
			return nil, err
		}
		return l.client.server.update(lease)
	})
}

func (leases) Apply(context.Context, *applyv1.LeaseApplyConfiguration, metav1.ApplyOptions) (*coordinationv1.Lease, error) {
	return nil, unsupported("Apply")
}
