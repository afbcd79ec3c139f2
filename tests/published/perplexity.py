"""SmolLM2's perplexity on Python's own manual: in float32, and exported with fewer bits.

It downloads the model. Run it as `./dev python tests/published/perplexity.py [FORMAT...]`.
"""

import pydoc_data.topics
import sys
import tempfile
from pathlib import Path

import torch
import transformers

sys.path.append(str(Path(__file__).parents[2]))
from bench.peers.exported import Exported
from examples.text_generator import export_smollm

tokenizer = transformers.AutoTokenizer.from_pretrained(export_smollm.NAME)
tokens = torch.tensor(tokenizer(pydoc_data.topics.topics["objects"])["input_ids"][:512])
seen = torch.ones(len(tokens), dtype=torch.bool)


def perplexity(scores):
    return torch.nn.functional.cross_entropy(scores, tokens[2:]).exp().item()


network = transformers.AutoModelForCausalLM.from_pretrained(export_smollm.NAME, dtype=torch.float32)
expected = perplexity(network(tokens[None]).logits[0, 1:-1])
print(f"float32: {expected:.3f}")
for weights in sys.argv[1:] or ["int8"]:
    with tempfile.TemporaryDirectory() as folder:
        export_smollm.export(folder, weights)
        library = Exported(Path(folder), "smollm")
    ends = range(2, len(tokens))
    steps = [library.run(tokens[end - 1 - (end == 2) : end], seen[:end])[0] for end in ends]
    found = perplexity(torch.stack(steps))
    print(f"{weights}: {found:.3f}")
    assert weights == "int4" or abs(found / expected - 1) < 0.02
