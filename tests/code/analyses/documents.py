import json

text = json.dumps([{"id": number, "tags": ["a", "b"], "score": 0.5} for number in range(1000)])
pages = [json.loads(text) for _ in range(1200)]  # the most
print(len(pages))
