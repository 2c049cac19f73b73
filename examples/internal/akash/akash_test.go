package akash

import (
	"errors"
	"regexp"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"pgregory.net/rapid"

	"github.com/keelson/keelson/internal/testing/controlplane"
	"github.com/keelson/keelson/internal/testing/crds"
)

func TestMain(m *testing.M) { controlplane.Main(m) }

const (
	owner    = "akash1eedv523xngwrx7sy7dznmslp9c75qe928477et"
	provider = "akash143ypn84kuf379tv9wvcxsmamhj83d5pg2rfc8v"
)

// The names are those in providers' public bug reports.
func TestNamespaceMatchesRealProviders(t *testing.T) {
	for want, id := range map[string]LeaseID{
		"2n0eiafgd0jkuhjm5s6mlbktfnjvdde12abarm32vqv7g": {owner, 26084, 1, 1, provider},
		"3s9v4cj92jc2i8uhhv78nvc70gigoauvolk8prs73cql8": {owner, 26062, 1, 1, provider},
		"jeaesjdj77ipj44ujmmgqdv36h37oofbs99v48eb7be3u": {
			"akash18u6zew2sg9kfwlk4rurh3m8vxlylp9jmzr25ah", 8525559, 1, 1, "akash19yhu3jgw8h0320av98h8n5qczje3pj3u9u2amp",
		},
	} {
		if got := id.Namespace(); got != want {
			t.Errorf("%v: got %s, want %s", id, got, want)
		}
		if err := errors.Join(CheckAddress(id.Owner), CheckAddress(id.Provider)); err != nil {
			t.Error(err)
		}
	}
}

func TestParseAddress(t *testing.T) {
	for _, text := range []string{owner, " " + owner + "\n", strings.ToUpper(owner)} {
		if got, err := ParseAddress(text); got != owner || err != nil {
			t.Errorf("%q: got %q, %v", text, got, err)
		}
	}
	for text, want := range map[string]string{
		"":                       "does not start",
		"cosmos1" + owner[6:]:    "does not start",
		"Akash1" + owner[6:]:     "mixes",
		owner[:20] + "b":         "no character",
		"akash1qq":               "too short",
		owner[:len(owner)-1]:     "checksum",
		strings.Repeat(owner, 3): "at most 90",
		"A\u212aASH1" + strings.ToUpper(owner[6:]): "not ASCII", // The Kelvin sign lowers to k.
	} {
		if _, err := ParseAddress(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestEveryTypoInAnAddressIsCaught(t *testing.T) {
	for i := range len(owner) {
		for _, c := range []byte(alphabet) {
			if typo := owner[:i] + string(c) + owner[i+1:]; typo != owner && CheckAddress(typo) == nil {
				t.Errorf("%s is accepted", typo)
			}
		}
	}
}

func TestLabelsRoundTrip(t *testing.T) {
	name := regexp.MustCompile(`^[0-9a-v]{45}$`)
	rapid.Check(t, func(t *rapid.T) {
		id := LeaseID{owner, rapid.Uint64().Draw(t, "dseq"), rapid.Uint32().Draw(t, "gseq"), rapid.Uint32().Draw(t, "oseq"), provider}
		labels := id.Labels()
		if got, err := LeaseFromLabels(labels); got != id || err != nil || !name.MatchString(id.Namespace()) {
			t.Fatalf("got %v in %s, %v", got, id.Namespace(), err)
		}
		missing := rapid.SampledFrom([]string{LabelOwner, LabelDSeq, LabelGSeq, LabelOSeq, LabelProvider}).Draw(t, "missing")
		delete(labels, missing)
		if _, err := LeaseFromLabels(labels); err == nil || !strings.Contains(err.Error(), missing) {
			t.Fatalf("without %s: %v", missing, err)
		}
	})
}

func TestParseLeaseIDNamesTheBadPart(t *testing.T) {
	for want, p := range map[string][5]string{
		"owner":    {"x", "1", "1", "1", provider},
		"dseq":     {owner, "18446744073709551616", "1", "1", provider},
		"gseq":     {owner, "1", "4294967296", "1", provider},
		"oseq":     {owner, "1", "1", "-1", provider},
		"provider": {owner, "1", "1", "1", ""},
	} {
		if _, err := ParseLeaseID(p[0], p[1], p[2], p[3], p[4]); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%s: got %v", want, err)
		}
	}
}

func TestLeaseFromSpecReadsBothShapes(t *testing.T) {
	const rest = `"gseq":2,"oseq":3,"owner":"` + owner + `","provider":"` + provider + `"`
	for text, ok := range map[string]bool{
		`{"kind":"Manifest","spec":{"lease_id":{"dseq":"7",` + rest + `}}}`: true,
		`{"kind":"ProviderHost","spec":{"dseq":7,` + rest + `}}`:            true,
		`{"kind":"ProviderHost","spec":{"dseq":7.5,` + rest + `}}`:          false,
		`{"kind":"ProviderLeasedIP","spec":{"lease_id":{` + rest + `}}}`:    false,
		`{"kind":"ProviderLeasedIP","spec":{"lease_id":"7","dseq":"7"}}`:    false,
	} {
		var object unstructured.Unstructured
		if err := object.UnmarshalJSON([]byte(text)); err != nil {
			t.Fatal(err)
		}
		if got, err := LeaseFromSpec(&object); (err == nil) != ok || ok && got != (LeaseID{owner, 7, 2, 3, provider}) {
			t.Errorf("%s: got %v, %v", text, got, err)
		}
	}
}

func TestDiscoverFindsEachResourcesVersion(t *testing.T) {
	plane := controlplane.Shared(t)
	client := plane.Client.Discovery().RESTClient()
	old := crds.ProviderHost
	old.Version = "v2beta1"
	crds.Install(t, plane, crds.Manifest, old)
	if got, err := Discover(t.Context(), client, Manifests); got != crds.Manifest || err != nil {
		t.Errorf("got %v, %v", got, err)
	}
	if got, err := Discover(t.Context(), client, Hosts); got != old || err != nil {
		t.Errorf("got %v, %v", got, err)
	}
	if _, err := Discover(t.Context(), client, LeasedIPs); !errors.Is(err, ErrNotServed) {
		t.Errorf("got %v, want ErrNotServed", err)
	}
}

func FuzzParseLeaseID(f *testing.F) {
	f.Add(owner, "26084", "1", "1", provider)
	f.Add(strings.ToUpper(owner), "007", "4294967295", "0", provider)
	f.Add("akash1", "", "+1", "1e3", "\xff")
	f.Fuzz(func(t *testing.T, owner, dseq, gseq, oseq, provider string) {
		id, err := ParseLeaseID(owner, dseq, gseq, oseq, provider)
		if err != nil {
			return
		}
		if again, err := LeaseFromLabels(id.Labels()); again != id || err != nil || strings.Count(id.String(), "/") != 4 {
			t.Errorf("%v came back as %v, %v", id, again, err)
		}
		for i, given := range []string{owner, dseq, gseq, oseq, provider} {
			if kept := strings.Split(id.String(), "/")[i]; strings.TrimLeft(kept, "0") != strings.TrimLeft(given, "0") {
				t.Errorf("%q became %q", given, kept)
			}
		}
	})
}

func FuzzParseAddress(f *testing.F) {
	for _, seed := range []string{owner, strings.ToUpper(provider) + "\n", "akash1", "akash1qqqqqqqq", "\u212a"} {
		f.Add(seed)
	}
	usual := regexp.MustCompile(`^akash1[` + alphabet + `]{8,84}$`)
	f.Fuzz(func(t *testing.T, text string) {
		if address, err := ParseAddress(text); err == nil && (!usual.MatchString(address) || CheckAddress(address) != nil) {
			t.Errorf("%q gave %q", text, address)
		}
	})
}
