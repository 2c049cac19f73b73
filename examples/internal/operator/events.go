package operator

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes/scheme"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
)

// A Recorder writes the leader's Events, in the background.
type Recorder struct {
	record.EventRecorder
	// Stop ends that.
	Stop func()
}

// NewRecorder returns a recorder for the named component.
func (o *Operator) NewRecorder(component string) (*Recorder, error) {
	config := o.FencedConfig()
	config.Timeout = 10 * time.Second
	client, err := coreclient.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	broadcaster := record.NewBroadcaster()
	broadcaster.StartRecordingToSink(lossySink{&coreclient.EventSinkImpl{Interface: client.Events("")}, o})
	return &Recorder{broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: component}), broadcaster.Shutdown}, nil
}

// A lossySink drops an Event that cannot be written. The recorder would log each
// refusal, and keep retrying after this replica has stopped leading.
type lossySink struct {
	record.EventSink
	op *Operator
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
		!s.op.Denied(err, Rule{Resource: "events", Verbs: "create, patch"}, "Services get no Events") {
		s.op.flags.cmd.Log.Info("dropped an Event", "reason", event.Reason, "err", err)
	}
	return event
}
