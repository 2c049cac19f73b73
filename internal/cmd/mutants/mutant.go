package main

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path"
	"strings"
)

const markPrefix = "//mutant:"

// A mutant is one file with one of its marks applied.
type mutant struct {
	file    string // from the module's root
	promise string
	source  string
}

func (m mutant) pkg() string   { return path.Dir(m.file) }
func (m mutant) label() string { return m.pkg() + ": " + m.promise }

// load returns a mutant for each mark in the module.
func load(root fs.FS) (mutants []mutant, err error) {
	err = fs.WalkDir(root, ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || path.Ext(name) != ".go" {
			return err
		}
		source, err := fs.ReadFile(root, name)
		if err != nil {
			return err
		}
		found, err := parse(name, string(source))
		mutants = append(mutants, found...)
		return err
	})
	return mutants, err
}

// parse returns a mutant for each mark in one file.
func parse(name, source string) (mutants []mutant, err error) {
	positions := token.NewFileSet()
	file, err := parser.ParseFile(positions, name, source, parser.ParseComments)
	if err != nil {
		return nil, err
	}
	outermost := map[int]ast.Stmt{} // by the line on which it starts
	for node := range ast.Preorder(file) {
		if stmt, ok := node.(ast.Stmt); ok && outermost[positions.Position(stmt.Pos()).Line] == nil {
			outermost[positions.Position(stmt.Pos()).Line] = stmt
		}
	}
	for _, group := range file.Comments {
		for _, comment := range group.List {
			mark, ok := strings.CutPrefix(comment.Text, markPrefix)
			if !ok {
				continue
			}
			operator, promise, _ := strings.Cut(mark, " ")
			at := positions.Position(comment.Pos())
			target, format := mutation(operator, outermost[at.Line+1])
			if target == nil || promise == "" {
				return nil, fmt.Errorf("%s: want skip above a statement, or true or false above a condition, and then the promise", at)
			}
			from, to := positions.Position(target.Pos()).Offset, positions.Position(target.End()).Offset
			mutants = append(mutants, mutant{name, promise, source[:from] + fmt.Sprintf(format, source[from:to]) + source[to:]})
		}
	}
	return mutants, nil
}

// mutation returns what an operator replaces in a statement, or nil, and a format for
// the replacement. That keeps the original text, so that no variable becomes unused.
func mutation(operator string, stmt ast.Stmt) (target ast.Node, format string) {
	switch operator {
	case "skip":
		return stmt, "if false { %s }"
	case "true":
		return condition(stmt), "(%s) || true"
	case "false":
		return condition(stmt), "(%s) && false"
	}
	return nil, ""
}

func condition(stmt ast.Stmt) ast.Node {
	switch stmt := stmt.(type) {
	case *ast.IfStmt:
		return stmt.Cond
	case *ast.ForStmt:
		return stmt.Cond
	case *ast.CaseClause:
		if len(stmt.List) == 1 {
			return stmt.List[0]
		}
	}
	return nil
}
