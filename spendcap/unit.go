package spendcap

// Unit is something that providers count and bill. For a fee of your own, use any other
// name of lower-case letters, digits, "_" and "-"; its rate is the price of one.
type Unit string

// Tokens are priced per million. The first four are the counts of [Usage]. The
// others are included in one of those four, and pay its price unless they have their own.
const (
	InputTokens      Unit = "input_tokens"
	CacheReadTokens  Unit = "cache_read_tokens"
	CacheWriteTokens Unit = "cache_write_tokens"
	OutputTokens     Unit = "output_tokens"

	AudioInputTokens     Unit = "audio_input_tokens"
	ImageInputTokens     Unit = "image_input_tokens"
	AudioCacheReadTokens Unit = "audio_cache_read_tokens"
	HourCacheWriteTokens Unit = "hour_cache_write_tokens"
	AudioOutputTokens    Unit = "audio_output_tokens"
	ImageOutputTokens    Unit = "image_output_tokens"
	VideoOutputTokens    Unit = "video_output_tokens"
	ReasoningTokens      Unit = "reasoning_tokens"
)

// These units measure a request's work in place of tokens. A request pays either for its
// tokens or for one of these.
const (
	Images         Unit = "images"
	Pixels         Unit = "pixels"       // priced per million
	Characters     Unit = "characters"   // priced per million
	Milliseconds   Unit = "milliseconds" // of sound or video; priced per second
	AnnotatedPages Unit = "annotated_pages"
	Pages          Unit = "pages"
	Queries        Unit = "queries" // of a reranker
)

// These units are fees, which are added to the rest. Their rate is the price of one.
const (
	Requests          Unit = "requests" // every request pays it once, without a Count
	WebSearches       Unit = "web_searches"
	LowWebSearches    Unit = "low_web_searches"   // with a small search context
	HighWebSearches   Unit = "high_web_searches"  // with a large one
	SearchingRequests Unit = "searching_requests" // paid once, in place of all of a request's web searches
	FileSearches      Unit = "file_searches"
	CodeSessions      Unit = "code_sessions"
	InputImages       Unit = "input_images"    // given to an embedding model
	CitationTokens    Unit = "citation_tokens" // priced per million
	OtherFees         Unit = "other_fees"      // such as guardrails and the storage of a cache
)

// DirectCost is the unit of an [Item] that comes from Part.Cost or Part.ReportedCost.
// The amount is in its Rate.
const DirectCost Unit = "direct_cost"

type unitKind uint8

const (
	fee        unitKind = iota
	tokenTotal          // a count of Usage
	tokenShare          // a part of the total that it is like
	measure
)

// unitInfo says how a unit is priced, and where LiteLLM's file has its price.
type unitInfo struct {
	unit Unit
	kind unitKind
	per  int64 // the count that a rate pays for; it divides a million
	like Unit  // whose rate stands in for a missing one
	// distinct says that providers price it apart, so that a stand-in is a guess.
	distinct bool
	keys     []string // the first that an entry has is used
	entry    string   // has the rate for all of a provider's models, unless one has its own
	modes    []string // of the entries in which the keys mean this unit; nil for all
}

var (
	imageModes = []string{"image_generation", "image_edit"}
	timedModes = []string{"audio_transcription", "audio_speech", "video_generation"}
)

// units lists all that can be billed. The totals come first, and measures are in the order of preference.
var units = []unitInfo{
	{unit: InputTokens, kind: tokenTotal, per: million, keys: []string{liteInput}},
	{unit: CacheReadTokens, kind: tokenTotal, per: million, like: InputTokens, keys: []string{liteCacheRead, "input_cost_per_token_cache_hit"}},
	{unit: CacheWriteTokens, kind: tokenTotal, per: million, like: InputTokens, keys: []string{liteCacheWrite}},
	{unit: OutputTokens, kind: tokenTotal, per: million, keys: []string{liteOutput}},

	{unit: AudioInputTokens, kind: tokenShare, per: million, like: InputTokens, distinct: true, keys: []string{"input_cost_per_audio_token"}},
	{unit: ImageInputTokens, kind: tokenShare, per: million, like: InputTokens, keys: []string{"input_cost_per_image_token"}},
	{unit: AudioCacheReadTokens, kind: tokenShare, per: million, like: CacheReadTokens, distinct: true, keys: []string{"cache_read_input_audio_token_cost"}},
	{unit: HourCacheWriteTokens, kind: tokenShare, per: million, like: CacheWriteTokens, distinct: true, keys: []string{liteCacheWrite + "_above_1hr"}},
	{unit: AudioOutputTokens, kind: tokenShare, per: million, like: OutputTokens, distinct: true, keys: []string{"output_cost_per_audio_token"}},
	{unit: ImageOutputTokens, kind: tokenShare, per: million, like: OutputTokens, distinct: true, keys: []string{"output_cost_per_image_token"}},
	{unit: VideoOutputTokens, kind: tokenShare, per: million, like: OutputTokens, distinct: true, keys: []string{"output_cost_per_video_token"}},
	{unit: ReasoningTokens, kind: tokenShare, per: million, like: OutputTokens, keys: []string{"output_cost_per_reasoning_token"}},

	{unit: Images, kind: measure, per: 1, keys: []string{"output_cost_per_image", "input_cost_per_image"}, modes: imageModes},
	{unit: Pixels, kind: measure, per: million, keys: []string{"output_cost_per_pixel", "input_cost_per_pixel"}, modes: imageModes},
	{unit: Characters, kind: measure, per: million, keys: []string{"input_cost_per_character"}, modes: []string{"audio_speech", "embedding"}},
	{unit: Milliseconds, kind: measure, per: 1000, keys: []string{"input_cost_per_second", "output_cost_per_second", "output_cost_per_video_per_second"}, modes: timedModes},
	{unit: AnnotatedPages, kind: measure, per: 1, like: Pages, distinct: true, keys: []string{"annotation_cost_per_page"}},
	{unit: Pages, kind: measure, per: 1, keys: []string{"ocr_cost_per_page"}},
	{unit: Queries, kind: measure, per: 1, keys: []string{"input_cost_per_query"}},

	{unit: Requests, per: 1, keys: []string{"input_cost_per_request"}},
	{unit: WebSearches, per: 1, keys: []string{liteSearch + ".search_context_size_medium", liteSearch}},
	{unit: LowWebSearches, per: 1, like: WebSearches, keys: []string{liteSearch + ".search_context_size_low"}},
	{unit: HighWebSearches, per: 1, like: WebSearches, keys: []string{liteSearch + ".search_context_size_high"}},
	{unit: CodeSessions, per: 1, entry: "container", keys: []string{"code_interpreter_cost_per_session"}},
	{unit: InputImages, per: 1, keys: []string{"input_cost_per_image"}, modes: []string{"embedding"}},
	{unit: CitationTokens, per: million, keys: []string{"citation_cost_per_token"}},
}

var (
	plainFee    = unitInfo{per: 1}
	unitsByName = func() map[Unit]*unitInfo {
		byName := make(map[Unit]*unitInfo, len(units))
		for i := range units {
			byName[units[i].unit] = &units[i]
		}
		return byName
	}()
)

func (u Unit) info() *unitInfo {
	for i := range totals { // nearly every call has these alone
		if units[i].unit == u {
			return &units[i]
		}
	}
	if info := unitsByName[u]; info != nil {
		return info
	}
	return &plainFee
}

func (u *unitInfo) isToken() bool { return u.kind == tokenTotal || u.kind == tokenShare }

func (u Unit) isWebSearch() bool { return u == WebSearches || u.info().like == WebSearches }

// totals holds the units of the four counts, in the order of Usage and Rates.
var totals = [...]Unit{InputTokens, CacheReadTokens, CacheWriteTokens, OutputTokens}

func (u Usage) counts() [len(totals)]int64 {
	return [...]int64{u.Input, u.CacheRead, u.CacheWrite, u.Output}
}

func (u Usage) prompt() int64 { return clampedAdd(clampedAdd(u.Input, u.CacheRead), u.CacheWrite) }

func (u Usage) plus(v Usage) Usage {
	return Usage{
		clampedAdd(u.Input, v.Input), clampedAdd(u.CacheRead, v.CacheRead),
		clampedAdd(u.CacheWrite, v.CacheWrite), clampedAdd(u.Output, v.Output),
	}
}
