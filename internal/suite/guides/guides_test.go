package guides

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

var _ = []any{managerBefore, managerInOneLine, managerAfter, managerWithBarrier, informersBefore, informersAfter, informersWithoutAFactory}

func TestGuidesShowCompiledCode(t *testing.T) {
	read := func(path string) string {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	squeeze := func(code string) string { return strings.Join(strings.Fields(code), " ") }
	for guide, source := range map[string]string{
		"controller-runtime.md": "manager_test.go", "informers.md": "informers_test.go", "requeuetest.md": "../../../examples/kubebuilder/converge_test.go",
	} {
		blocks := regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(read("../../../docs/"+guide), -1)
		if len(blocks) == 0 || len(blocks) == 1 && guide != "requeuetest.md" {
			t.Errorf("%s lacks its code, or its before and after", guide)
		}
		for _, block := range blocks {
			if !strings.Contains(squeeze(read(source)), squeeze(block[1])) {
				t.Errorf("%s shows code that %s does not have:\n%s", guide, source, block[1])
			}
		}
	}
}
