from dify_plugin.interfaces.model.openai_compatible.rerank import OAICompatRerankModel
from shared import KEY, QUERY, TEXTS, URL

model, credentials = OAICompatRerankModel([]), {"endpoint_url": f"{URL}/v1", "api_key": KEY}
model.validate_credentials("shortlist", credentials)
print(*(found.index for found in model.invoke("shortlist", credentials, QUERY, TEXTS, score_threshold=0.5).docs))
