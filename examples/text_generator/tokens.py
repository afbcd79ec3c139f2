"""`python tokens.py encode QUESTION` prints token ids, and `decode ID...` prints their text."""

import sys

import transformers

if __name__ == "__main__":
    tokenizer = transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    if sys.argv[1:2] == ["encode"]:
        chat = [{"role": "user", "content": " ".join(sys.argv[2:])}]
        print(*tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"])
    else:
        print(tokenizer.decode(list(map(int, sys.argv[2:]))))
