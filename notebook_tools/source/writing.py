"""The last stage: checking all that was gathered, and laying it out as one module."""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

from notebook_tools.core.secrets import credentials_in_source
from notebook_tools.source.bodies import called_name
from notebook_tools.source.cells import listing
from notebook_tools.source.credentials import CREDENTIAL_FIX, passed_credentials, used_as_credentials
from notebook_tools.source.environment import add_dotenv, check_variables, variables_read
from notebook_tools.source.errors import Unportable
from notebook_tools.source.imports import imported_modules
from notebook_tools.source.literals import one_line, quoted
from notebook_tools.source.modules import search_folder
from notebook_tools.source.paths import anchor_paths
from notebook_tools.source.pieces import Cycle, Import, Piece, import_lines, joined, ordered

if TYPE_CHECKING:
    from notebook_tools.source.gather import Gathering


def write_module(gathering: Gathering) -> str:
    """The module's text. What must be refused is noted in `gathering.refusals`."""
    everything = {piece: name for name, pieces in reversed(gathering.pieces.items()) for piece in pieces}
    header, own, ending = gathering.own.pieces() if gathering.own else ([], [], "\n")
    everything = dict.fromkeys([*header, *own], gathering.request.own_name) | everything
    variables = [variable for piece in everything for variable, _ in variables_read(piece)]
    _check(gathering, everything)
    if gathering.request.stored:
        anchor_paths(gathering, everything)
    path, setup = _search_path(gathering, own), _dotenv(gathering, own) if variables else []
    if gathering.request.stored:
        check_variables(gathering, [*everything, *setup])
    for variable in filter(None, variables):
        gathering.report(f"${variable}", "variable", "read where the tool runs, so set it there")
    try:
        body = ordered([*setup, *gathering.settings, *_roots(gathering, own), *own], _providers(gathering))
    except Cycle as cycle:
        gathering.refusals.setdefault(everything.get(cycle.piece, gathering.request.tool), cycle)
        return ""
    body = [piece for piece in body if piece not in header]
    if gathering.refusals:
        return ""
    text = joined([*header, *_opening(gathering, header, path), *body])
    text += ending if own and body[-1:] == own[-1:] else "\n" + ending.strip() + "\n" * bool(ending.strip())
    if gathering.request.stored:
        _check_credentials(gathering, Piece(text), gathering.request.tool)  # comments between the statements too
    return text


def _roots(gathering: Gathering, own: list[Piece]) -> list[Piece]:
    """What the tool's own statements use comes before them all, so that they stay together."""
    names = [*gathering.state.registered, *(use.name for piece in own for use in piece.uses), *gathering.roots]
    return [piece for name in names for piece in gathering.pieces.get(name, ()) if piece.gap is None]


def _providers(gathering: Gathering) -> dict[str, list[Piece]]:
    providers = {name: list(pieces) for name, pieces in gathering.pieces.items()}
    for name, others in gathering.state.follows.items():
        providers.setdefault(name, []).extend(
            p for other in dict.fromkeys(others) for p in gathering.pieces.get(other, ())
        )
    for piece in gathering.replayed.values():  # a name that it binds in passing gets its real value afterwards
        for name in piece.temporary:
            for first in (first for first in providers.get(name, [])[:1] if piece not in providers[name]):
                first.after.append(piece)
    return providers


def _opening(gathering: Gathering, header: list[Piece], path: list[Piece]) -> Iterator[Piece]:
    """The imports. Those of the project's modules follow the statements that let them be found."""
    found = {item for item in gathering.imports if not _is_implied(item, gathering.imports)}
    if gathering.state.postpones_annotations and not any(
        "annotations" in s.binds for p in header for s in p.statements
    ):
        found.add(Import("__future__", "annotations"))
    late = {item for item in found if path and search_folder(item.module, gathering.root)}
    yield from [Piece(import_lines(found - late))] if found - late else []
    yield from path
    yield from [Piece(import_lines(late).replace("\n", "  # noqa: E402\n") + "  # noqa: E402")] if late else []


def _is_implied(item: Import, others: list[Import]) -> bool:
    """`import a.b` binds `a` too."""
    is_plain = not item.attribute and not item.alias
    return is_plain and any(o.module.startswith(f"{item.module}.") and not (o.attribute or o.alias) for o in others)


def _search_path(gathering: Gathering, own: list[Piece]) -> list[Piece]:
    """Modules beside a notebook are found from its folder, which is not where the tool will run."""
    found = []
    for folder in sorted(
        {folder for module in imported_modules(gathering) if (folder := search_folder(module, gathering.root))}
    ):
        writer = gathering.writer(gathering.home)
        text = f"{one_line(writer.write(sys))}.path.insert(0, {one_line(writer.write(str(gathering.root / folder)))})"
        if not any(text == piece.text for piece in own):
            found.append(_followed(gathering, Piece(text)))
    return found


def _dotenv(gathering: Gathering, own: list[Piece]) -> list[Piece]:
    if any(called_name(call) == "load_dotenv" for p in own for s in p.statements for t in s.steps for call in t.calls):
        return []
    piece = add_dotenv(gathering, gathering.home)
    return [_followed(gathering, piece)] if piece else []


def _followed(gathering: Gathering, piece: Piece) -> Piece:
    """Import what a statement of the opening uses. The tool's own imports would come too late for it."""
    for use in piece.uses:
        gathering.import_early(use.name)
    return piece


def _check(gathering: Gathering, pieces: dict[Piece, str]) -> None:
    for name, scope in gathering.homes.items():
        with gathering.working_on(name):
            gathering.state.check_sharing(scope, name)
    for piece, name in pieces.items():
        if gathering.request.stored:
            _check_credentials(gathering, piece, name)
            _check_roles(gathering, piece, name)
        if piece.gap is None or not gathering.request.whole:
            with gathering.working_on(name):
                _check_lookups(piece)


def _check_credentials(gathering: Gathering, piece: Piece, name: str) -> None:
    calls = (node for node in ast.walk(listing(piece.text).tree) if isinstance(node, ast.Call))
    passed = passed_credentials(calls, gathering.homes.get(name, gathering.home).namespace)
    for credential in [*credentials_in_source(piece.text), *passed][:1]:
        where = f"line {credential.line} of its source"
        if piece.event is not None:
            text = piece.event.statement.listing.text
            line = text.count("\n", 0, max(0, text.find(credential.text))) + 1
            is_body = piece.event.statement.listing.text != piece.event.cell.text  # the magic's line counts too
            where = f"line {line + is_body} of {piece.event.cell.label}"
        held = f" as `{credential.name}`" if credential.name not in ("", name) else ""
        gathering.refusals[name] = Unportable(f"has a credential written in it{held}, in {where}", CREDENTIAL_FIX)


def _check_roles(gathering: Gathering, piece: Piece, user: str) -> None:
    """A text that is written under a harmless name is a credential if the code uses it as one."""
    values = ((use.name, gathering.values.get(use.name)) for use in piece.uses)
    texts = {name: value for name, value in values if type(value) is str}
    namespace = gathering.homes.get(user, gathering.home).namespace
    for name in used_as_credentials(listing(piece.text).tree, texts, namespace) if texts else ():
        if any(quoted(texts[name])[1:-1] in made.text for made in gathering.pieces.get(name, ())):
            event = gathering.homes[name].binding(name)
            where = f", and written in line {event.step.node.lineno} of {event.cell.label}" if event else ""
            refusal = Unportable(f"is used as a credential by `{user}`{where}", CREDENTIAL_FIX)
            gathering.refusals.setdefault(name, refusal)


def _check_lookups(piece: Piece) -> None:
    """Code that finds globals by a computed name may need any of them."""
    free = {use.name for use in piece.uses}
    for call in (node for node in ast.walk(listing(piece.text).tree) if isinstance(node, ast.Call)):
        name = called_name(call)
        if name == "__subclasses__":
            raise Unportable("finds classes with __subclasses__(), so which it needs cannot be told", "List them.")
        is_dynamic = name == "globals" or (name in ("eval", "exec") and len(call.args) + len(call.keywords) == 1)
        if is_dynamic and isinstance(call.func, ast.Name) and name in free:
            raise Unportable(
                f"reaches the notebook's names through {name}(), so which it needs cannot be told",
                'Put them in a dict and use that, as in eval(text, {"math": math}) or HANDLERS[name].',
            )
