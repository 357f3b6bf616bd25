"""The Markdown against the tree: its examples, its links and the names that it uses."""

import re
import unittest

from quote import BLOCK, CHECKOUT, pages, quoted

PAGES = {page: page.read_text() for page in pages()}
NAME = re.compile(r"\b(?:stoker|STOKER)_\w+")
# Where names are defined. Tests are left out, since they use wrong ones on purpose.
DEFINING = ("include/**/*.h*", "src/sys/fault.rs", "ctests/sweeps/sweep.cpp")
DEFINING += ("Makefile", "*/*.mk", "CMakeLists.txt", "*/CMakeLists.txt")


def prose(text):
    return re.sub(r"(?ms)^```.*?^```$", "", text)


def anchors(text):
    headings = re.findall(r"(?m)^#+ (.*)", prose(text))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def each_page():
    return ((page.relative_to(CHECKOUT), text) for page, text in PAGES.items())


class Pages(unittest.TestCase):
    maxDiff = None

    def test_each_example_is_shown_as_it_is(self):
        stale = [str(page) for page, text in each_page() if quoted(text) != text]
        self.assertEqual(stale, [], "run `make generate`")
        shown = {CHECKOUT / block["path"] for text in PAGES.values() for block in BLOCK.finditer(text)}
        self.assertEqual(set((CHECKOUT / "examples/first").glob("*.*")) - shown, set())

    def test_each_relative_link_leads_somewhere(self):
        broken = []
        for page, text in each_page():
            for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(text))):
                path, _, anchor = link.partition("#")
                target = (CHECKOUT / page.parent / path if path else CHECKOUT / page).resolve()
                if not target.exists() or (anchor and anchor not in anchors(PAGES.get(target, ""))):
                    broken.append(f"{page}: {link}")
        self.assertEqual(broken, [])

    def test_the_readme_lists_each_page(self):
        listed = PAGES[CHECKOUT / "README.md"]
        manual = [page for page, _ in each_page() if page.parts[0] == "docs"]
        self.assertEqual([str(page) for page in manual if f"({page})" not in listed], [])

    def test_each_fault_names_cases_that_exist(self):
        page = PAGES[CHECKOUT / "docs/contributing/faults.md"]
        missing, cited = [], re.findall(r"`([\w./]+\.\w+)`: ((?:`\w+`(?:, )?)+)", page)
        for file, cases in cited:
            text = (CHECKOUT / "ctests" / file).read_text()
            names = re.findall(r"\w+", cases)
            missing += [f"{file}: {name}" for name in names if not re.search(rf"(TEST\(|fn |def ){name}", text)]
        self.assertGreater(len(cited), 40)
        self.assertEqual(missing, [])

    def test_each_name_exists(self):
        sources = (path for pattern in DEFINING for path in CHECKOUT.glob(pattern))
        known = {name for path in sources for name in NAME.findall(path.read_text())}
        # That table is generated from the library's own.
        known |= set(NAME.findall(PAGES[CHECKOUT / "docs/reference/flags.md"].partition("## Every flag")[2]))
        # One that ends in an underscore stands for a family, as in `STOKER_E_*`.
        known |= {name[: cut.end()] for name in known for cut in re.finditer("_", name)}
        unknown = {f"{page}: {name}" for page, text in each_page() for name in NAME.findall(text) if name not in known}
        self.assertEqual(sorted(unknown), [])


if __name__ == "__main__":
    unittest.main()
