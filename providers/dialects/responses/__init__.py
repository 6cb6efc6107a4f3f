"""OpenAI Responses, without its stored state."""
