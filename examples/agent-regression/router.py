"""A support agent's first step: reads a message on stdin, and prints the queue for it."""

import sys

QUEUES = {
    "security": ["stolen", "phishing", "drained"],
    "billing": ["invoice", "charged"],
    "staking": ["stake", "reward"],
}


def route(message: str) -> str:
    text = message.lower()
    return next((queue for queue, words in QUEUES.items() if any(word in text for word in words)), "general")


if __name__ == "__main__":
    print(route(sys.stdin.read()))
