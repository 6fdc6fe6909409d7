"""MkDocs hooks that copy the repository's files into the site, where a page links to one as `../PATH`.

The same link then works in a checkout and on the site. A link to a missing file is left alone, so the build reports it.
"""

import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parent.parent
LINK = re.compile(r"\]\(\.\./([^)#]+)\)")


def site_path(path):
    # With this suffix a browser shows the file, and does not download it.
    return f"repository/{path}.txt"


def on_files(files, config):
    linked = {path for page in files.documentation_pages() for path in LINK.findall(page.content_string)}
    for path in sorted(linked):
        if (ROOT / path).is_file():
            files.append(File.generated(config, site_path(path), abs_src_path=str(ROOT / path)))
    return files


def on_page_markdown(markdown, **_):
    return LINK.sub(lambda link: f"]({site_path(link[1])})" if (ROOT / link[1]).is_file() else link[0], markdown)
