package wire

import "strings"

// providers gives the name in LiteLLM's file of whoever bills at a domain or below it.
var providers = map[string]string{
	"api.openai.com": "openai", "eu.api.openai.com": "openai/eu", "us.api.openai.com": "openai/us",
	"api.anthropic.com": "anthropic", "generativelanguage.googleapis.com": "gemini",

	"openai.azure.com": "azure", "ai.azure.com": "azure", "cognitiveservices.azure.com": "azure",
	"api.cognitive.microsoft.com": "azure", "openai.azure.us": "azure",
	"cloud.databricks.com": "databricks", "gcp.databricks.com": "databricks", "azuredatabricks.net": "databricks",
	"snowflakecomputing.com": "snowflake", "inference.heroku.com": "heroku",

	"openrouter.ai": "openrouter", "ai-gateway.vercel.sh": "vercel_ai_gateway", "router.huggingface.co": "huggingface",

	"api.ai21.com": "ai21", "api.avian.io": "avian", "api.cerebras.ai": "cerebras", "api.cohere.com": "cohere",
	"api.cohere.ai": "cohere", "inference.crusoecloud.com": "crusoe", "api.deepinfra.com": "deepinfra",
	"api.deepseek.com": "deepseek", "api.fireworks.ai": "fireworks_ai", "api.groq.com": "groq",
	"api.hyperbolic.xyz": "hyperbolic", "api.jina.ai": "jina_ai", "api.minimax.io": "minimax", "api.mistral.ai": "mistral",
	"api.moonshot.ai": "moonshot", "nebius.com": "nebius", "nebius.ai": "nebius", "api.novita.ai": "novita",
	"api.perplexity.ai": "perplexity", "api.sambanova.ai": "sambanova", "api.scaleway.ai": "scaleway",
	"api.together.xyz": "together_ai", "api.together.ai": "together_ai", "api.voyageai.com": "voyage",
	"api.writer.com": "writer", "api.x.ai": "xai", "api.z.ai": "zai", "inference.baseten.co": "baseten",
	"dashscope.aliyuncs.com": "dashscope", "dashscope-intl.aliyuncs.com": "dashscope",
}

// ProviderAt returns who bills the requests to a host, or "". A region may follow
// the name, behind a slash.
func ProviderAt(host string) string {
	host = strings.TrimSuffix(strings.ToLower(host), ".")
	for domain := host; domain != ""; _, domain, _ = strings.Cut(domain, ".") {
		if provider, ok := providers[domain]; ok {
			return provider
		}
	}
	if strings.HasSuffix(host, ".googleapis.com") && strings.Contains(host, "aiplatform.") {
		return "vertex_ai"
	}
	if !strings.HasSuffix(host, ".amazonaws.com") && !strings.HasSuffix(host, ".api.aws") {
		return ""
	}
	if strings.Contains(host, "bedrock-mantle.") {
		return "bedrock_mantle"
	}
	_, rest, found := strings.Cut(host, "bedrock-runtime")
	if !found {
		return ""
	}
	_, rest, _ = strings.Cut(rest, ".")
	region, _, _ := strings.Cut(rest, ".")
	return "bedrock/" + region
}

// StatesCost reports whether a provider's replies say what it charges. A cloud that
// resells a model may pass on its maker's figure, which is not its own.
func StatesCost(provider string) bool {
	switch provider {
	case "openrouter", "xai", "perplexity", "vercel_ai_gateway", "avian":
		return true
	}
	return false
}
