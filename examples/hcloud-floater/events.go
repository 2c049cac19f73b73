package main

import (
	"log/slog"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes/scheme"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"

	"github.com/keelson/keelson/examples/internal/operator"
)

// events writes Events in the background, so that no address waits for one.
type events struct {
	recorder record.EventRecorder
	stop     func()
}

func newEvents(op *operator.Operator, log *slog.Logger) (*events, error) {
	config := op.FencedConfig()
	config.Timeout = 10 * time.Second
	client, err := coreclient.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	broadcaster := record.NewBroadcaster()
	broadcaster.StartRecordingToSink(lossySink{&coreclient.EventSinkImpl{Interface: client.Events("")}, op, log})
	return &events{broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: name}), broadcaster.Shutdown}, nil
}

func (e *events) record(s *service, kind, reason, message string) {
	ref := &corev1.ObjectReference{APIVersion: "v1", Kind: "Service", Namespace: s.Namespace, Name: s.Name, UID: s.UID}
	e.recorder.Event(ref, kind, reason, strings.ToValidUTF8(message[:min(len(message), 1000)], ""))
}

// A lossySink drops an Event that cannot be written. The recorder would log each
// refusal, and keep retrying after this replica has stopped leading.
type lossySink struct {
	record.EventSink
	op  *operator.Operator
	log *slog.Logger
}

func (s lossySink) Create(event *corev1.Event) (*corev1.Event, error) {
	written, err := s.EventSink.Create(event)
	return s.dropOnError(event, written, err), nil
}

func (s lossySink) Patch(event *corev1.Event, patch []byte) (*corev1.Event, error) {
	written, err := s.EventSink.Patch(event, patch)
	if apierrors.IsNotFound(err) {
		return nil, err // It has expired, and the recorder creates it again.
	}
	return s.dropOnError(event, written, err), nil
}

func (s lossySink) dropOnError(event, written *corev1.Event, err error) *corev1.Event {
	if err == nil {
		return written
	}
	if apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) ||
		!s.op.Denied(err, operator.Rule{Resource: "events", Verbs: "create, patch"}, "Services get no Events") {
		s.log.Info("dropped an Event", "reason", event.Reason, "err", err)
	}
	return event
}
