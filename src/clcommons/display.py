"""How objects show in a notebook."""


def html_table(title: str, rows: dict[str, object]) -> str:
    from html import escape

    cells = [f"<tr><th>{escape(k)}</th><td>{escape(str(v))}</td></tr>" for k, v in rows.items()]
    return f"<table><caption>{escape(title)}</caption>{''.join(cells)}</table>"
