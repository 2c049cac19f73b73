package openstack

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/keelson/keelson/examples/internal/cli"
)

// settings are a mapping of clouds.yaml, which allows any key. Their keys have underscores.
type settings map[string]any

func asSettings(value any) settings {
	s := settings{}
	mapping, _ := value.(map[string]any)
	maps.Copy(s, mapping)
	return s
}

func (s settings) text(key string) string {
	text, _ := s[key].(string)
	return text
}

// overlay writes over s what other has, and goes into the mappings that both have.
func (s settings) overlay(other settings) {
	for key, value := range other {
		key = strings.ReplaceAll(key, "-", "_")
		if _, isMapping := value.(map[string]any); isMapping {
			merged := asSettings(s[key])
			merged.overlay(asSettings(value))
			value = map[string]any(merged)
		}
		s[key] = value
	}
}

// readEntry returns a cloud's entry of clouds.yaml and secure.yaml, over its profile.
func readEntry(name string) (settings, error) {
	entry, found := settings{}, false
	for _, file := range [][2]string{{"clouds", "OS_CLIENT_CONFIG_FILE"}, {"secure", "OS_CLIENT_SECURE_FILE"}} {
		content, err := readFirst(file[0], os.Getenv(file[1]))
		if err != nil {
			return nil, err
		}
		part, named := asSettings(content["clouds"])[name]
		found = found || named
		entry.overlay(asSettings(part))
	}
	if !found {
		return nil, fmt.Errorf("no clouds.yaml has the cloud %q", name)
	}

	profile := entry.text("profile")
	if profile == "" {
		profile = entry.text("cloud")
	}
	if profile == "" {
		return entry, nil
	}
	content, err := readFirst("clouds-public", "")
	if err != nil {
		return nil, err
	}
	defaults, known := asSettings(content["public-clouds"])[profile]
	if !known && entry["region_name"] == nil && entry["regions"] == nil && os.Getenv("OS_REGION_NAME") == "" {
		return nil, cli.Usagef("the cloud %q has the profile %q, which is not in clouds-public.yaml: give its auth_url and region_name", name, profile)
	}
	all := settings{}
	if all.overlay(asSettings(defaults)); entry["region_name"] != nil {
		delete(all, "regions")
	}
	all.overlay(entry)
	return all, nil
}

// readFirst reads the first of the files that openstacksdk looks for. With none, it returns nil.
func readFirst(base, override string) (settings, error) {
	home, _ := os.UserHomeDir() // Without one, nothing is found there.
	config, _ := os.UserConfigDir()
	paths := []string{override}
	for _, dir := range []string{".", filepath.Join(config, "openstack"), filepath.Join(home, ".config", "openstack"), "/etc/xdg/openstack", "/etc/openstack"} {
		for _, suffix := range []string{".yaml", ".yml", ".json"} {
			paths = append(paths, filepath.Join(dir, base+suffix))
		}
	}
	for _, path := range slices.DeleteFunc(paths, func(path string) bool { return path == "" }) {
		text, err := os.ReadFile(path)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) && path != override {
			continue
		}
		var mapping settings
		if err == nil {
			mapping, err = parseFile(text)
		}
		if err != nil {
			return nil, fmt.Errorf("read %s: %w", path, err)
		}
		return mapping, nil
	}
	return nil, nil
}

func parseFile(text []byte) (settings, error) {
	var document yaml.Node
	if err := yaml.Unmarshal(text, &document); err != nil || document.IsZero() {
		return nil, err
	}
	keepText(&document)
	var mapping map[string]any
	err := document.Decode(&mapping)
	return mapping, err
}

// keepText makes every value a string as it was written, since a project named 08 is not the
// project 8. Of two equal keys it keeps the last, as Python does.
func keepText(n *yaml.Node) {
	if n.Kind == yaml.ScalarNode && n.Tag != "!!null" && n.Tag != "!!merge" {
		n.Tag = "!!str"
	}
	seen := map[string]bool{}
	for i := len(n.Content) - 2; i >= 0 && n.Kind == yaml.MappingNode; i -= 2 {
		key := n.Content[i].Value
		if seen[key] {
			n.Content = slices.Delete(n.Content, i, i+2)
		}
		seen[key] = true
	}
	for _, child := range n.Content {
		keepText(child)
	}
}
