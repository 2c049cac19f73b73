package layout

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// undocumented returns the exported names in a file that have no comment. A constant
// or a variable may share that of its group. Unlike the linter, it excuses no method.
func undocumented(file *ast.File) (names []string) {
	need := func(name *ast.Ident, comments ...*ast.CommentGroup) {
		if name.IsExported() && !slices.ContainsFunc(comments, func(c *ast.CommentGroup) bool { return c.Text() != "" }) {
			names = append(names, name.Name)
		}
	}
	for _, decl := range file.Decls {
		switch decl := decl.(type) {
		case *ast.FuncDecl:
			if decl.Recv == nil || exportedType(decl.Recv.List[0].Type) {
				need(decl.Name, decl.Doc)
			}
		case *ast.GenDecl:
			for _, spec := range decl.Specs {
				switch spec := spec.(type) {
				case *ast.ValueSpec:
					for _, name := range spec.Names {
						need(name, decl.Doc, spec.Doc, spec.Comment)
					}
				case *ast.TypeSpec:
					need(spec.Name, decl.Doc, spec.Doc)
					if methods, ok := spec.Type.(*ast.InterfaceType); ok && spec.Name.IsExported() {
						for _, method := range methods.Methods.List {
							for _, name := range method.Names {
								need(name, method.Doc, method.Comment)
							}
						}
					}
				}
			}
		}
	}
	return names
}

// exportedType looks past the star and the type parameters of a receiver.
func exportedType(receiver ast.Expr) bool {
	for node := range ast.Preorder(receiver) {
		if name, ok := node.(*ast.Ident); ok {
			return name.IsExported()
		}
	}
	return false
}

func TestEveryPublicNameHasADocComment(t *testing.T) {
	for dir, p := range load(t) {
		if !public(dir, p) {
			continue
		}
		paths, err := filepath.Glob(filepath.Join(root, dir, "*.go"))
		if err != nil {
			t.Fatal(err)
		}
		introduced := false
		for _, path := range paths {
			if strings.HasSuffix(path, "_test.go") {
				continue
			}
			file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ParseComments)
			if err != nil {
				t.Fatal(err)
			}
			introduced = introduced || strings.HasPrefix(file.Doc.Text(), "Package "+p.name+" ")
			if names := undocumented(file); len(names) > 0 {
				t.Errorf("%s has no comment on %v", path, names)
			}
		}
		if !introduced {
			t.Errorf("%s has no package comment", dir)
		}
	}
}

func TestMissingCommentsAreFound(t *testing.T) {
	file, err := parser.ParseFile(token.NewFileSet(), "", `package p
		const A, b = 1, 2
		type C[K any] interface{ D() }
		func (*E[K]) Error() string
		func (f[K]) Hidden()
		//go:noinline
		func G()
		// H has one.
		func H()`, parser.ParseComments)
	if err != nil {
		t.Fatal(err)
	}
	if got := undocumented(file); !slices.Equal(got, []string{"A", "C", "D", "Error", "G"}) {
		t.Error(got)
	}
}
