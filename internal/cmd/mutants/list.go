package main

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"
)

const lists = "internal/cmd/mutants/breaks/*.txt"

// load reads every list.
func load(root fs.FS) ([]mutant, error) {
	names, _ := fs.Glob(root, lists) // It fails only on a bad pattern.
	if len(names) == 0 {
		return nil, fmt.Errorf("found no %s: run this from the module's root", lists)
	}
	var all []mutant
	for _, name := range names {
		text, err := fs.ReadFile(root, name)
		if err != nil {
			return nil, err
		}
		mutants, err := parse(strings.TrimSuffix(path.Base(name), ".txt"), string(text))
		if err != nil {
			return nil, fmt.Errorf("%s:%w", name, err)
		}
		all = append(all, mutants...)
	}
	return all, nil
}

// parse reads one list. Its error starts with a line number.
func parse(list, text string) ([]mutant, error) {
	var mutants []mutant
	var m *mutant // the entry being read
	for i, line := range strings.Split(text+"\n", "\n") {
		var err error
		switch line = strings.TrimSpace(line); {
		case strings.HasPrefix(line, "#"):
		case line != "":
			if m == nil {
				m = &mutant{list: list}
			}
			err = m.read(line)
		case m != nil:
			err = m.complete()
			mutants, m = append(mutants, *m), nil
		}
		if err != nil {
			return nil, fmt.Errorf("%d: %w", i+1, err)
		}
	}
	return mutants, nil
}

// read takes in one line of an entry.
func (m *mutant) read(line string) error {
	key, value, _ := strings.Cut(line, " ")
	value = strings.TrimSpace(value)
	last := len(m.edits) - 1
	switch {
	case key == "promise" && m.promise == "":
		m.promise = value
	case key == "file" && m.file == "":
		m.file = value
	case key == "test" && m.test == "":
		m.pkg, m.test, _ = strings.Cut(value, " ")
	case key == "-" && (last < 0 || m.edits[last].to != nil):
		m.edits = append(m.edits, edit{from: []string{value}})
	case key == "-":
		m.edits[last].from = append(m.edits[last].from, value)
	case key == "+" && last >= 0:
		m.edits[last].to = append(m.edits[last].to, value)
	default:
		return fmt.Errorf("unexpected %q", line)
	}
	return nil
}

func (m *mutant) complete() error {
	if m.promise == "" || m.file == "" || m.test == "" || m.edits == nil || m.edits[len(m.edits)-1].to == nil {
		return errors.New("an entry needs a promise, a file, a test with its package, and a + for each -")
	}
	return nil
}
