package openstack

import (
	"strings"
	"testing"
)

func FuzzParseRef(f *testing.F) {
	const id = "0B7E4C1A-0000-4000-8000-00000000000f"
	for _, seed := range []string{id, id + "\n", id[1:], "private", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		r := parseRef("--subnet", text)
		shape := strings.Map(func(c rune) rune {
			if strings.ContainsRune("0123456789abcdefABCDEF", c) {
				return '0'
			}
			return c
		}, text)
		_, byID := r.matches(strings.ToLower(text), "other "+text)
		_, byName := r.matches("other", text)
		if isID := shape == "00000000-0000-0000-0000-000000000000"; text != "" && (byID != isID || byName == isID) {
			t.Errorf("%q gave %+v", text, r)
		}
	})
}

// FuzzCloudsFile reads whatever a clouds.yaml holds, as far as the settings for a login.
func FuzzCloudsFile(f *testing.F) {
	f.Add("clouds: {a: {auth: {auth_url: 'http://127.0.0.1', username: u, password: 08, project_name: p}, regions: [x, {name: y, values: {verify: no}}]}}")
	f.Add("base: &b {region_name: [x, y]}\nclouds:\n  a: {<<: *b, auth: [1], auth: {token: t}, interface: internalURL}")
	f.Add(`{"clouds": {"a": null}}`)
	f.Add("clouds: &a {a: *a}")
	f.Fuzz(func(t *testing.T, text string) {
		content, err := parseFile([]byte(text))
		if err != nil {
			return
		}
		s := settings{}
		if s.overlay(asSettings(asSettings(content["clouds"])["a"])); s.chooseRegion("") != nil || s.refuseUnsupported() != nil {
			return
		}
		auth := s.credentials()
		if auth["password"] != "" && auth["token"] != "" || auth["project_id"] != "" && auth["project_name"] != "" {
			t.Errorf("gophercloud would refuse %v", auth)
		}
	})
}
