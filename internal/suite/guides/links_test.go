package guides

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"
)

var (
	link       = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`) // within the repository
	code       = regexp.MustCompile("(?s)```.*?```|`[^`]*`")
	heading    = regexp.MustCompile(`(?m)^#+ (.*)`)
	notAnchors = regexp.MustCompile(`[^a-z0-9_ -]`)
)

func TestLinksLeadSomewhere(t *testing.T) {
	root := os.DirFS("../../..")
	pages, links := []string(nil), 0
	for _, pattern := range []string{"*.md", "docs/*.md", "examples/*/README.md"} {
		more, _ := fs.Glob(root, pattern)
		pages = append(pages, more...)
	}
	for _, page := range pages {
		text, err := fs.ReadFile(root, page)
		if err != nil {
			t.Fatal(err)
		}
		for _, m := range link.FindAllStringSubmatch(code.ReplaceAllString(string(text), ""), -1) {
			links++
			target := page
			if m[1] != "" {
				target = path.Join(path.Dir(page), m[1])
			}
			if _, err := fs.Stat(root, target); err != nil || m[2] != "" && !hasAnchor(root, target, m[2]) {
				t.Errorf("%s links to %s#%s, which is not there", page, target, m[2])
			}
		}
	}
	if links == 0 {
		t.Error("found no link")
	}
}

func hasAnchor(root fs.FS, page, anchor string) bool {
	text, _ := fs.ReadFile(root, page) // A directory has none.
	for _, m := range heading.FindAllStringSubmatch(string(text), -1) {
		if strings.ReplaceAll(notAnchors.ReplaceAllString(strings.ToLower(m[1]), ""), " ", "-") == anchor {
			return true
		}
	}
	return false
}
