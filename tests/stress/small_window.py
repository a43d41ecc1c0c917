"""The soak's second upstream: an Ollama whose default window is too small for the requests."""

import json

from aiohttp import web

from tests.support.wire import Ollama

FILLER = " the" * 5000
DEFAULT_WINDOW = 4096
PAGES = {
    "/api/ps": {"models": []},
    "/api/show": {"model_info": {"general.architecture": "x", "x.context_length": 131_072}},
    "/api/generate": {},
}


def in_front_of(serve):
    """Only a request that asks Ollama's own route for a larger window gets through."""

    async def serve_as_ollama(request):
        if request.path in PAGES:
            return web.json_response(PAGES[request.path])
        if request.path != Ollama.path:
            return web.Response(status=404, text="404 page not found")
        sent = await request.json()
        if sent.get("_debug_render_only"):
            prompt = json.dumps([sent.get("messages"), sent.get("tools")])
            return web.json_response({"_debug_info": {"rendered_template": prompt}})
        if sent.get("options", {}).get("num_ctx", DEFAULT_WINDOW) <= DEFAULT_WINDOW:
            return web.json_response({"error": "The prompt would have been cut."}, status=418)
        return await serve(request)

    return serve_as_ollama
