package main

import (
	"maps"
	"testing"
)

// Every later release has to read these annotations, as they are spelled here.
func TestStoredAnnotationsKeepTheirMeaning(t *testing.T) {
	stored := map[string]string{
		"keelson/joining": "192.0.2.7", "keelson/joining-apart": "true", "keelson/joining-pool": "p",
		annotationPin: "192.0.2.7", annotationPool: "p",
	}
	s := web(leaseNumber(1), "a", 80).original()
	clear(s.Annotations)
	requestAddress(s, keyAddress{IP: "192.0.2.7", Pool: "p", Apart: true}, defaultPool, true)
	if !maps.Equal(s.Annotations, stored) {
		t.Errorf("wrote %v, want %v", s.Annotations, stored)
	}

	s.Annotations = stored
	if got, want := keyAddressOf(s), (keyAddress{IP: "192.0.2.7", Pool: "p", Apart: true, source: s}); got != want {
		t.Errorf("read %+v, want %+v", got, want)
	}
	s.Annotations = map[string]string{}
	if requestAddress(s, keyAddress{}, defaultPool, true); s.Annotations["keelson/joining"] != "undecided" {
		t.Errorf("an undecided Service has %v", s.Annotations)
	}
	s.Annotations["keelson/displaced"] = `{"key":{"ip":"192.0.2.8","pool":"p","apart":true}}`
	if got, want := displaced(s), (map[string]keyAddress{"key": {IP: "192.0.2.8", Pool: "p", Apart: true}}); !maps.Equal(got, want) {
		t.Errorf("read %+v, want %+v", got, want)
	}
}
