package spendcap

import (
	"iter"
	"maps"
	"regexp"
	"slices"
	"strings"
)

var (
	dateSuffix   = regexp.MustCompile(`[-@]20\d\d(-[01]\d-[0-3]\d|[01]\d[0-3]\d)$`)
	regionPrefix = regexp.MustCompile(`^(us|us-gov|eu|apac|jp|au|ca|global)\.`)
	// hostedName is Bedrock's vendor.model-v1:0.
	hostedName = regexp.MustCompile(`^[a-z][a-z0-9]*\.([a-z].*?)(-v\d+)?(:\d+)?$`)
	// anyDate also matches older and shorter forms, such as -0613 and -05-06.
	anyDate = regexp.MustCompile(`[-@](20\d\d-?)?[01]\d-?[0-3]\d$`)
	// fineTune is OpenAI's ft:model:organization:suffix:id.
	fineTune = regexp.MustCompile(`^(ft:[^:]+):.*$`)
)

// Match returns the name of the entry that prices model, trying in order:
//
//  1. the name itself, then the name without a date such as -2024-08-06;
//  2. the same after dropping each leading "provider/" and a region such as "eu.";
//  3. entries that are the name behind a provider, if they agree on a price that
//     is not zero.
//
// No other part of a name is dropped, so gpt-4o-mini never pays as gpt-4o.
func (p Prices) Match(model string) (name string, ok bool) {
	return p.match("", model, p.behindProviders)
}

// match is Match for a call that a provider may be known to bill. Of LiteLLM's entries
// it then takes only that provider's, and an entry of the user's own comes first.
func (p Prices) match(provider, model string, behind func() map[string]string) (string, bool) {
	byName, found := p.matchShorter(model)
	if provider != "" {
		name, ok := p.matchProvider(provider, model)
		if ok && (p.isOwn(name) || !found || !p.isOwn(byName)) {
			return name, true
		}
	}
	if !found {
		byName = behind()[model]
		found = byName != ""
	}
	if !found || provider != "" && !p.isOwn(byName) {
		return "", false
	}
	return byName, true
}

func (p Prices) isOwn(name string) bool {
	price := p[name]
	_, loaded := price.loadedFor(name)
	return !loaded
}

// shorterNames yields a name and then ever less of it, by Match's first two rules.
func shorterNames(name string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for {
			if !yield(name) {
				return
			}
			if undated := dateSuffix.ReplaceAllString(name, ""); undated != name && !yield(undated) {
				return
			}
			_, shorter, found := strings.Cut(name, "/")
			if !found {
				shorter = regionPrefix.ReplaceAllString(name, "")
			}
			if shorter == name {
				return
			}
			name = shorter
		}
	}
}

func (p Prices) matchShorter(model string) (string, bool) {
	for name := range shorterNames(model) {
		if _, ok := p[name]; ok {
			return name, true
		}
	}
	return "", false
}

func (p Prices) matchProvider(provider, model string) (string, bool) {
	for name := range shorterNames(fineTune.ReplaceAllString(model, "$1")) {
		if entry, ok := p.providerEntry(provider, name); ok {
			return entry, true
		}
	}
	return "", false
}

// providerEntry finds a provider's entry for exactly this name. The file has it
// behind the provider's name, or bare and labelled with it.
func (p Prices) providerEntry(provider, name string) (string, bool) {
	company, _, _ := strings.Cut(provider, "/")
	prefixes := []string{provider, company}
	if company == "azure" {
		prefixes = append(prefixes, "azure_ai")
	}
	for _, prefix := range prefixes {
		if _, ok := p[prefix+"/"+name]; ok {
			return prefix + "/" + name, true
		}
	}
	price, ok := p[name]
	if !ok {
		return "", false
	}
	label, loaded := price.loadedFor(name)
	return name, !loaded || companyOf(label) == company || label == "" && !strings.Contains(name, "/")
}

// companyOf returns who bills the entries that the file labels so. It has several
// labels for some providers, one for each of their APIs.
func companyOf(label string) string {
	label, _, _ = strings.Cut(strings.TrimPrefix(label, "text-completion-"), "-")
	switch label {
	case "azure_ai", "azure_text":
		return "azure"
	case "bedrock_converse":
		return "bedrock"
	case "cohere_chat":
		return "cohere"
	}
	return label
}

// behindProviders maps each name that follows a provider to an entry for it, or
// to "" if taking one would be a guess. Entries with token prices come first.
func (p Prices) behindProviders() map[string]string {
	byTokens, byOthers := make(map[string]string), make(map[string]string)
	for _, name := range slices.Sorted(maps.Keys(p)) {
		_, bare, found := strings.Cut(name, "/")
		if !found {
			continue
		}
		price, entries := p[name], byTokens
		if !price.billsTokens() {
			entries = byOthers
		}
		switch first, seen := entries[bare]; {
		case price.billsTokens() && price.Input == 0 && price.Output == 0, seen && !price.agrees(p[first]):
			entries[bare] = ""
		case !seen:
			entries[bare] = name
		}
	}
	maps.Copy(byOthers, byTokens)
	return byOthers
}

// agrees reports whether an ordinary call costs the same under both.
func (p Price) agrees(q Price) bool {
	if p.billsTokens() {
		p.Extra, q.Extra = "", ""
	}
	p.Source, q.Source = "", ""
	return p == q
}

// identity is a model's name without what says where it runs.
type identity struct{ base, date string }

func identify(model string) identity {
	name := regionPrefix.ReplaceAllString(model[strings.LastIndexByte(model, '/')+1:], "")
	name = hostedName.ReplaceAllString(name, "$1")
	date := anyDate.FindString(name)
	return identity{strings.TrimSuffix(name, date), strings.NewReplacer("-", "", "@", "").Replace(date)}
}

// isSame reports whether two names can be those of one snapshot.
func (a identity) isSame(b identity) bool {
	return a.base == b.base && (a.date == b.date || a.date == "" || b.date == "")
}

// isLike reports whether one name can be an alias of the other, as m-latest is of m-2506.
func (a identity) isLike(b identity) bool {
	x, y := strings.ToLower(strings.TrimSuffix(a.base, "-latest")), strings.ToLower(b.base)
	return strings.Contains(x, y) || strings.Contains(y, x)
}
