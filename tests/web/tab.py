"""One tab of the browser, and the steps that many tests take in it."""

from clusters import TOP
from playwright.sync_api import expect

AXE = TOP / "target/web/node_modules/axe-core/axe.min.js"


class Tab:
    def __init__(self, page):
        self.page = page
        self.main = page.locator("main")
        self.dialog = page.locator("dialog")
        self.preview = page.get_by_role("group", name="Preview")
        self.banner = page.get_by_role("status")
        self.actions = page.locator("#actions button:visible")
        self.verdicts = page.locator(".verdict > strong")
        self.editor = page.get_by_role("textbox", name="Spec")

    def sign_in(self, link):
        self.page.goto(link)
        expect(self.main).to_contain_text("Is anything wrong?")

    def paste_token(self, link, token):
        self.page.goto(link.split("#")[0])
        self.submit_token(token)

    def submit_token(self, token):
        self.page.get_by_label("Token").fill(token)
        self.press("Sign in")
        expect(self.main).to_contain_text("Is anything wrong?")

    def go(self, address):
        """Returns once the page has loaded."""
        move = """address => new Promise((done) => {
            if (location.hash === address) return done();
            addEventListener("hashchange", () => setTimeout(done), {once: true});
            location.hash = address;
        })"""
        self.page.evaluate(move, f"#/{address}")
        expect(self.page.get_by_text("Loading…")).to_be_hidden()

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def press(self, *names):
        for name in names:
            self.button(name).click()

    def link(self, name):
        return self.main.get_by_role("link", name=name, exact=True)

    def card(self, heading):
        return self.page.locator("section", has=self.page.locator("h2", has_text=heading))

    def cells(self, heading):
        return self.page.locator(f'td[data-heading="{heading}"]')

    def run(self):
        """Runs what has been previewed, and waits on the job's page until it is done."""
        self.press("Run")
        expect(self.page.locator("h1")).to_contain_text("Job")
        expect(self.main.locator("h2 .badge").first).to_have_text("done")

    def edit(self, old, new):
        text = self.editor.input_value()
        assert old in text
        self.editor.fill(text.replace(old, new))

    def call(self, path, body=None, token=None):
        """Asks the API from this tab, and gives the status and the answer."""
        ask = """async ([path, body, token]) => {
            const headers = {Authorization: `Bearer ${token ?? sessionStorage.token}`};
            const post = body && {method: "POST", body: JSON.stringify(body)};
            const answer = await fetch(`/v1/${path}`, {headers, ...post});
            return [answer.status, await answer.json()];
        }"""
        return self.page.evaluate(ask, [path, body, token])

    def look(self, name):
        """Saves a picture in target/screenshots, and has axe-core judge the page."""
        self.page.screenshot(path=TOP / f"target/screenshots/{name}.png", full_page=True)
        assert self.page.evaluate("document.documentElement.scrollWidth <= innerWidth"), name
        if not self.page.evaluate("'axe' in window"):
            self.page.evaluate(AXE.read_text())
        found = self.page.evaluate("axe.run({resultTypes: ['violations']})")["violations"]
        serious = [each for each in found if each["impact"] in ("serious", "critical")]
        assert [(each["id"], each["nodes"][0]["html"]) for each in serious] == [], name
