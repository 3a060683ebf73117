package doctest

import (
	"fmt"
	"go/scanner"
	"go/token"
	"io/fs"
	"net/url"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestManualMatchesTheRepository(t *testing.T) {
	repo := load(t, os.DirFS("../../.."))
	require.Contains(t, repo.pages, "docs/replay.md")
	for _, fault := range repo.faults() {
		t.Error(fault)
	}
}

func TestEveryGuaranteeNamesATest(t *testing.T) {
	guarantees := regexp.MustCompile(`(?m)^\| \*\*.*`).FindAllString(contents(t, os.DirFS("../../.."), "docs/reference/guarantees.md"), -1)
	require.NotEmpty(t, guarantees)
	for _, row := range guarantees {
		assert.Contains(t, row, "| `Test")
	}
}

func TestFindsEachKindOfFault(t *testing.T) {
	repo := load(t, fstest.MapFS{
		"a.go":      {Data: []byte("func f() {\n\tx := 1\n\n\tuse(x)\n}\nvar ErrKept error // TestGone\n")},
		"docs/b.md": {Data: []byte("# The `Do` call, again\n[up](../README.md)\n")},
		"README.md": {Data: []byte(strings.Join([]string{
			"```go", "x := 1", "    use(x)", "```",
			"```go", "x := 1", "use", "```",
			"```sh", "[not a link](nowhere)", "```",
			"`f[T](x)` [ok](docs/b.md#the-do-call-again) [web](https://example.com) [code](a.go#L1)",
			"![gone](docs/c.svg) [stale](docs/b.md#old)",
			"[ref]: missing.md",
			"`ErrKept` and `TestGone`, but not ErrProse",
		}, "\n"))},
	})
	assert.Equal(t, []string{
		"README.md:5: this Go block is no excerpt of a .go file",
		"README.md:13: docs/c.svg does not exist",
		"README.md:13: docs/b.md has no heading #old",
		"README.md:14: missing.md does not exist",
		"README.md:15: no Go code has the name TestGone",
	}, repo.faults())
}

type repository struct {
	files   fs.FS
	sources []string // squeezed
	idents  map[string]bool
	names   []string // of the pages, in order
	pages   map[string]page
}

type page struct {
	blocks, links, idents []located
	anchors               []string
}

type located struct {
	line int
	text string
}

func load(t *testing.T, files fs.FS) repository {
	repo := repository{files: files, idents: map[string]bool{}, pages: map[string]page{}}
	require.NoError(t, fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.Name() == ".git" && entry.IsDir() {
			return fs.SkipDir
		}
		switch path.Ext(name) {
		case ".go":
			source := contents(t, files, name)
			repo.sources = append(repo.sources, squeeze(source))
			collectIdents(source, repo.idents)
		case ".md":
			repo.names = append(repo.names, name)
			repo.pages[name] = parse(contents(t, files, name))
		}
		return nil
	}))
	return repo
}

func contents(t *testing.T, files fs.FS, name string) string {
	data, err := fs.ReadFile(files, name)
	require.NoError(t, err)
	return string(data)
}

// collectIdents leaves out comments and strings, where a name can outlive what it named.
func collectIdents(source string, into map[string]bool) {
	var s scanner.Scanner
	s.Init(token.NewFileSet().AddFile("", -1, len(source)), []byte(source), nil, 0)
	for _, kind, text := s.Scan(); kind != token.EOF; _, kind, text = s.Scan() {
		if kind == token.IDENT {
			into[text] = true
		}
	}
}

// squeeze drops indentation and blank lines. It begins and ends with a line
// feed, so that an excerpt matches whole lines only.
func squeeze(code string) string {
	lines := []string{""}
	for line := range strings.Lines(code) {
		if line = strings.TrimSpace(line); line != "" {
			lines = append(lines, line)
		}
	}
	return strings.Join(lines, "\n") + "\n"
}

var (
	codeSpan    = regexp.MustCompile("`[^`]*`")
	link        = regexp.MustCompile(`(?:\]\(|^\[[^^\]]+\]: +|(?:src|href)=")([^\s)"]+)`)
	ourName     = regexp.MustCompile(`\b(?:(?:scheduler|transport|spendcap|schedtest|Scheduler|Config|Call|Plan|Route|Permit|Queue|Stores)\.([A-Z]\w*)|((?:Test|Err|Event|Class)[A-Z]\w*))`)
	heading     = regexp.MustCompile(`^#+ +(.*)`)
	punctuation = regexp.MustCompile(`[^\pL\pN _-]`)
)

func parse(markdown string) page {
	var p page
	var fence string // the line that opened the block we are in
	for i, line := range strings.Split(markdown, "\n") {
		line = strings.TrimSpace(line)
		switch {
		case fence != "" && line == "```":
			fence = ""
		case fence == "```go":
			p.blocks[len(p.blocks)-1].text += line + "\n"
		case fence != "":
		case strings.HasPrefix(line, "```"):
			if fence = line; fence == "```go" {
				p.blocks = append(p.blocks, located{line: i + 1})
			}
		default:
			if title := heading.FindStringSubmatch(line); title != nil {
				p.anchors = append(p.anchors, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(title[1]), ""), " ", "-"))
			}
			for _, match := range ourName.FindAllStringSubmatch(strings.Join(codeSpan.FindAllString(line, -1), " "), -1) {
				p.idents = append(p.idents, located{i + 1, match[1] + match[2]})
			}
			for _, match := range link.FindAllStringSubmatch(codeSpan.ReplaceAllString(line, ""), -1) {
				p.links = append(p.links, located{i + 1, match[1]})
			}
		}
	}
	return p
}

func (r repository) faults() []string {
	var faults []string
	for _, name := range r.names {
		for _, block := range r.pages[name].blocks {
			excerpt := squeeze(block.text)
			if !slices.ContainsFunc(r.sources, func(source string) bool { return strings.Contains(source, excerpt) }) {
				faults = append(faults, fmt.Sprintf("%s:%d: this Go block is no excerpt of a .go file", name, block.line))
			}
		}
		for _, link := range r.pages[name].links {
			if err := r.follow(name, link.text); err != nil {
				faults = append(faults, fmt.Sprintf("%s:%d: %v", name, link.line, err))
			}
		}
		for _, ident := range r.pages[name].idents {
			if !r.idents[ident.text] {
				faults = append(faults, fmt.Sprintf("%s:%d: no Go code has the name %s", name, ident.line, ident.text))
			}
		}
	}
	return faults
}

func (r repository) follow(from, link string) error {
	address, err := url.Parse(link)
	if err != nil || address.IsAbs() {
		return err
	}
	target := from
	if address.Path != "" {
		target = path.Join(path.Dir(from), address.Path)
	}
	if _, err := fs.Stat(r.files, target); err != nil {
		return fmt.Errorf("%s does not exist", target)
	}
	if page, ok := r.pages[target]; ok && address.Fragment != "" && !slices.Contains(page.anchors, address.Fragment) {
		return fmt.Errorf("%s has no heading #%s", target, address.Fragment)
	}
	return nil
}
