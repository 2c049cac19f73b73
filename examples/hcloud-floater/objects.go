package main

import (
	"cmp"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unique"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
)

// The caches hold these digests instead of whole objects, which would not fit the
// memory limit that hcloud-ip-floater is installed with.

// A header is all that a cache needs of an object.
type header = metav1.PartialObjectMetadata

func headerOf(o metav1.Object) header {
	return header{ObjectMeta: metav1.ObjectMeta{
		Namespace: intern(o.GetNamespace()), Name: o.GetName(), UID: o.GetUID(),
		ResourceVersion: o.GetResourceVersion(), CreationTimestamp: o.GetCreationTimestamp(),
	}}
}

func intern(text string) string { return unique.Make(text).Value() }

type service struct {
	header
	keys     []netip.Prefix // of the floating IPs that it may hold
	first    string         // its first address, which is what MetalLB hashes
	selector map[string]string
	local    bool // its externalTrafficPolicy is Local
	unready  bool // it publishes pods that are not ready
}

func (s *service) id() string { return s.Namespace + "/" + s.Name }

// keyOf returns the prefix of the floating IP that would contain addr.
func keyOf(addr netip.Addr) netip.Prefix {
	return netip.PrefixFrom(addr, min(addr.BitLen(), 64)).Masked()
}

func digestService(in *corev1.Service) *service {
	s := &service{header: headerOf(in)}
	if in.Spec.Type != corev1.ServiceTypeLoadBalancer {
		return s
	}
	s.selector, s.unready = in.Spec.Selector, in.Spec.PublishNotReadyAddresses
	s.local = in.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal
	for _, ingress := range in.Status.LoadBalancer.Ingress {
		addr, err := netip.ParseAddr(ingress.IP)
		if err != nil {
			continue // It has only a host name.
		}
		addr = addr.Unmap()
		if s.first = cmp.Or(s.first, addr.String()); !addr.IsPrivate() && !slices.Contains(s.keys, keyOf(addr)) {
			s.keys = append(s.keys, keyOf(addr))
		}
	}
	return s
}

type pod struct {
	header
	labels                            []label
	node                              string
	ready, finished, leaving, speaker bool
	apiServer                         bool // so its node is of the control plane

	// Of a speaker:
	ignoresExclusion bool
	relabeling       relabeling
}

func digestPod(in *corev1.Pod) *pod {
	p := &pod{
		header: headerOf(in), labels: make([]label, 0, len(in.Labels)), node: intern(in.Spec.NodeName), leaving: in.DeletionTimestamp != nil,
		finished: in.Status.Phase == corev1.PodSucceeded || in.Status.Phase == corev1.PodFailed,
		ready: slices.ContainsFunc(in.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
		}),
	}
	for key, value := range in.Labels {
		p.labels = append(p.labels, label{hashOf(key), hashOf(value)})
	}
	// MetalLB's manifests use the first pair of labels, and its Helm chart the second.
	p.speaker = in.Spec.HostNetwork && (in.Labels["app"] == "metallb" && in.Labels["component"] == "speaker" ||
		in.Labels["app.kubernetes.io/name"] == "metallb" && in.Labels["app.kubernetes.io/component"] == "speaker")
	// As kubeadm and Talos label it. A tenant cannot create pods in this namespace.
	p.apiServer = in.Namespace == metav1.NamespaceSystem && (in.Labels["component"] == "kube-apiserver" || in.Labels["k8s-app"] == "kube-apiserver")
	if p.speaker {
		for _, c := range in.Spec.Containers {
			p.readSpeaker(c)
		}
	}
	return p
}

// A relabeling says how far the label of a speaker's status can be trusted, where it differs
// from status.node.
type relabeling uint8

const (
	unknownVersion  relabeling = iota
	labelCanBeStale            // v0.14: the address may have gone back to status.node
	labelIsRight
)

var speakerImage = regexp.MustCompile(`speaker:v?0\.(\d+)\.`)

func (p *pod) readSpeaker(c corev1.Container) {
	for _, arg := range slices.Concat(c.Command, c.Args) {
		if name, value, hasValue := strings.Cut(arg, "="); name == "--ignore-exclude-lb" || name == "-ignore-exclude-lb" {
			on, _ := strconv.ParseBool(value) // The speaker would not have started.
			p.ignoresExclusion = on || !hasValue
		}
	}
	if version := speakerImage.FindStringSubmatch(c.Image); version != nil {
		if p.relabeling = labelIsRight; version[1] == "14" {
			p.relabeling = labelCanBeStale
		}
	}
}

type node struct {
	header
	server   string // its id, if its providerID has one
	allowed  bool   // it is no dedicated server, and --node-selector takes it
	up       bool
	excluded bool // from load balancers, which a speaker can be told to ignore
}

func digestNode(in *corev1.Node, selector labels.Selector) *node {
	server, dedicated := parseProviderID(in.Spec.ProviderID)
	n := &node{header: headerOf(in), server: server, allowed: !dedicated && selector.Matches(labels.Set(in.Labels))}
	_, n.excluded = in.Labels[corev1.LabelNodeExcludeBalancers]
	holds := func(kind corev1.NodeConditionType) bool {
		return slices.ContainsFunc(in.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == kind && c.Status == corev1.ConditionTrue })
	}
	// MetalLB learns of a dead node by gossip. Readiness is the nearest that we can see.
	n.up = holds(corev1.NodeReady) && !holds(corev1.NodeNetworkUnavailable)
	return n
}

// parseProviderID returns the id of a cloud server, or reports a dedicated one,
// which cannot have a floating IP.
func parseProviderID(text string) (server string, dedicated bool) {
	text = strings.ToLower(strings.TrimSpace(text))
	rest, ours := strings.CutPrefix(text, "hcloud://")
	if id, err := strconv.ParseInt(rest, 10, 64); ours && err == nil && id > 0 {
		return strconv.FormatInt(id, 10), false
	}
	return "", strings.HasPrefix(text, "hcloud://bm-") || strings.HasPrefix(text, "hrobot://")
}

// A claim ties nodes to a Service. It is an EndpointSlice or a ServiceL2Status.
type claim struct {
	header
	service   string
	nodes     []string // "" stands for an endpoint that is on no node
	relabeled string   // the node of a status's label, if that is not status.node
}

func digestSlice(in *discoveryv1.EndpointSlice) *claim {
	nodes := map[string]bool{}
	for _, e := range in.Endpoints {
		if c := e.Conditions; c.Ready == nil || *c.Ready || c.Serving != nil && *c.Serving {
			nodes[intern(*cmp.Or(e.NodeName, new(string)))] = true
		}
	}
	return &claim{header: headerOf(in), service: in.Namespace + "/" + in.Labels[discoveryv1.LabelServiceName], nodes: slices.Collect(maps.Keys(nodes))}
}

// digestStatus ignores an object that has only its labels, which are written first. Before v0.16, a
// new announcer may take over the old one's object, and can then change only its label.
func digestStatus(in *unstructured.Unstructured) *claim {
	field := func(name string) string {
		text, _, _ := unstructured.NestedString(in.Object, "status", name) // Anything else is as good as empty.
		return text
	}
	c := &claim{header: headerOf(in), service: field("serviceNamespace") + "/" + field("serviceName")}
	if field("node") != "" {
		c.nodes = []string{field("node")}
		if label := in.GetLabels()["metallb.io/node"]; label != field("node") {
			c.relabeled = label
		}
	}
	return c
}
