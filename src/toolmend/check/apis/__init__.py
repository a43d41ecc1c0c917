"""The four APIs as the checker speaks them: each has a request writer and a strict reader.

The proxy has codecs of its own. Sharing them would forgive the same faults twice.
"""

from toolmend.check.apis.chat import CHAT
from toolmend.check.apis.messages import MESSAGES
from toolmend.check.apis.ollama import OLLAMA
from toolmend.check.apis.responses import RESPONSES

DIALECTS = {dialect.name: dialect for dialect in (CHAT, MESSAGES, RESPONSES, OLLAMA)}
