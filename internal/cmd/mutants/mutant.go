package main

import (
	"fmt"
	"io/fs"
	"regexp"
	"strings"
)

// A mutant is one break of one promise, and the test that catches it.
type mutant struct {
	list, promise string
	file          string // from the module's root, like pkg
	edits         []edit
	pkg, test     string
}

// An edit replaces some lines with others.
type edit struct{ from, to []string }

func (m mutant) label() string { return m.list + ": " + m.promise }

// apply returns the mutant's file as it is when broken.
func (m mutant) apply(root fs.FS) (string, error) {
	content, err := fs.ReadFile(root, m.file)
	if err != nil {
		return "", err
	}
	source := string(content)
	for _, e := range m.edits {
		from := strings.Join(e.from, " ")
		words := strings.Fields(regexp.QuoteMeta(from))
		found := regexp.MustCompile(strings.Join(words, `\s+`)).FindAllStringIndex(source, -1)
		if len(found) != 1 {
			return "", fmt.Errorf("%q occurs %d times in %s", from, len(found), m.file)
		}
		source = source[:found[0][0]] + strings.Join(e.to, "\n") + source[found[0][1]:]
	}
	return source, nil
}
