package guides

import (
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"
)

func TestEveryDocumentedWaitHasItsTest(t *testing.T) {
	root := os.DirFS("../../..")
	var sources strings.Builder
	err := fs.WalkDir(root, ".", func(name string, _ fs.DirEntry, err error) error {
		if err == nil && strings.HasSuffix(name, "_test.go") {
			var text []byte
			text, err = fs.ReadFile(root, name)
			sources.Write(text)
		}
		return err
	})
	page, readErr := fs.ReadFile(root, "docs/guarantees.md")
	_, waits, found := strings.Cut(string(page), "## Every wait")
	if err != nil || readErr != nil || !found {
		t.Fatal(err, readErr, found)
	}
	testName := regexp.MustCompile(`\bTest[A-Z]\w+`)
	for row := range strings.Lines(waits) {
		if !strings.HasPrefix(row, "| ") || strings.HasPrefix(row, "| Wait |") {
			continue
		}
		names := testName.FindAllString(row, -1)
		if len(names) == 0 {
			t.Errorf("no test for %s", row)
		}
		for _, name := range names {
			if !strings.Contains(sources.String(), "func "+name+"(") {
				t.Errorf("there is no %s", name)
			}
		}
	}
}
