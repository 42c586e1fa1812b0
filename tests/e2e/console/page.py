"""What a user does on a page of the console."""

from playwright.sync_api import expect

HOSTILE = '<img src=x onerror="alert(1)"></td><script>alert(2)</script>&amp;#/?%41'


def press(page, name):
    page.get_by_role("button", name=name, exact=True).last.click()


def fill(page, fields):
    for name, value in fields.items():
        control = page.get_by_label(name, exact=True).last
        if control.evaluate("it => it.tagName") == "SELECT":
            control.select_option(value)
        else:
            control.fill(str(value))


def submit(page, opener, fields, verb, refusal=None):
    """Opens a dialog, fills it in and confirms it."""
    press(page, opener)
    fill(page, fields)
    press(page, verb)
    if refusal:
        expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text(refusal)
        page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_have_count(0)


def shows(page, *texts):
    for text in texts:
        expect(page.get_by_role("main")).to_contain_text(text, use_inner_text=True)


def values(page):
    """The values in the table of records."""
    return expect(page.locator("tr.summary td:nth-child(5)"))


def figure(page, name):
    return expect(page.locator(f"dt:text-is('{name}') + dd"))
