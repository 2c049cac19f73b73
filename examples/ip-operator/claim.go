package main

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/tools/cache"

	"github.com/keelson/keelson/examples/internal/akash"
)

const maxSharingKey = 253 // It is part of an object's name.

// A claim is a ProviderLeasedIP, parsed: one port of one lease on a shared address.
type claim struct {
	metav1.TypeMeta
	metav1.ObjectMeta

	key                string // Claims with one sharing key share an address.
	lease              akash.LeaseID
	workload           string // the tenant's service
	port, externalPort int32
	protocol           corev1.Protocol
	service            cache.ObjectName // the Service that it asks for
	seen               time.Time
	// err says why the spec is unusable. The fields above then hold what could be read.
	err error
}

// DeepCopyObject lets a cache hold claims.
func (c *claim) DeepCopyObject() runtime.Object {
	clone := *c
	c.DeepCopyInto(&clone.ObjectMeta)
	return &clone
}

// toClaim returns an informer's transform.
func toClaim(provider string) func(*unstructured.Unstructured) *claim {
	return func(object *unstructured.Unstructured) *claim {
		c := parseClaim(object)
		if c.err == nil && !strings.EqualFold(c.lease.Provider, provider) {
			// Its Service could never be deleted.
			c.service, c.err = cache.ObjectName{}, fmt.Errorf("the lease is with the provider %s, and --provider is %s", c.lease.Provider, provider)
		}
		return c
	}
}

func parseClaim(object *unstructured.Unstructured) *claim {
	c := &claim{
		TypeMeta: metav1.TypeMeta{APIVersion: object.GetAPIVersion(), Kind: object.GetKind()},
		ObjectMeta: metav1.ObjectMeta{
			Namespace: object.GetNamespace(), Name: object.GetName(), UID: object.GetUID(),
			ResourceVersion: object.GetResourceVersion(), CreationTimestamp: object.GetCreationTimestamp(),
		},
		seen: time.Now(),
	}
	fail := func(err error) { c.err = cmp.Or(c.err, err) }
	text := func(field string) string {
		value, _, err := unstructured.NestedString(object.Object, "spec", field)
		fail(err)
		return value
	}
	port := func(field string) int32 {
		value, _, err := unstructured.NestedInt64(object.Object, "spec", field)
		if err != nil || value < 1 || value > 65535 {
			fail(fmt.Errorf("spec.%s is not a number from 1 to 65535", field))
			return 0
		}
		return int32(value)
	}

	var err error
	c.lease, err = akash.LeaseFromSpec(object)
	fail(err)
	c.workload, c.port, c.externalPort = text("service_name"), port("port"), port("external_port")
	if c.key = text("sharing_key"); c.key == "" || len(c.key) > maxSharingKey {
		c.key = ""
		fail(fmt.Errorf("spec.sharing_key must have from 1 to %d characters", maxSharingKey))
	}
	c.protocol = cmp.Or(corev1.Protocol(strings.ToUpper(strings.TrimSpace(text("protocol")))), corev1.ProtocolTCP)
	if c.protocol != corev1.ProtocolTCP && c.protocol != corev1.ProtocolUDP {
		fail(fmt.Errorf("spec.protocol is %.32q, not TCP or UDP", c.protocol))
	}
	name := strings.ToLower(fmt.Sprintf("%s-ip-%d-%s", c.workload, c.externalPort, c.protocol))
	if len(validation.IsValidLabelValue(c.workload)) > 0 || len(validation.IsDNS1123Label(name)) > 0 {
		fail(errors.New("spec.service_name must be letters, digits and hyphens that leave the Service's name within 63 characters"))
	}
	if c.err == nil {
		c.service = cache.NewObjectName(c.lease.Namespace(), name)
	}
	return c
}

// A claimError is why one claim is not met.
type claimError struct {
	claim *claim
	err   error
}

func (e *claimError) Error() string {
	return fmt.Sprintf("ProviderLeasedIP %s: %v", e.claim.Name, e.err)
}
func (e *claimError) Unwrap() error { return e.err }
