"""Small files of the binary formats."""

import io
import zipfile

import openpyxl
import pptx
import pypdf
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

_OPEN_XML = "http://schemas.openxmlformats.org"
_OPEN_DOCUMENT = "urn:oasis:names:tc:opendocument:xmlns"


def archive(files):
    with zipfile.ZipFile(output := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as written:
        for name, content in files.items():
            written.writestr(name, content)
    return output.getvalue()


def pdf(pages, password=None):
    """Each page is its lines of text, or None for one that is only a drawing."""
    writer = pypdf.PdfWriter()
    for lines in pages:
        page, stream = writer.add_blank_page(612, 792), DecodedStreamObject()
        font = _dictionary(Type="/Font", Subtype="/Type1", BaseFont="/Helvetica")
        page[NameObject("/Resources")] = _dictionary(Font=_dictionary(F1=font))
        shown = "".join(f"({line}) Tj T* " for line in lines or ())
        stream.set_data((f"BT /F1 12 Tf 14 TL 72 600 Td {shown} ET" if lines else "20 20 570 750 re f").encode())
        page.replace_contents(stream)
    if password:
        writer.encrypt(password)
    writer.write(output := io.BytesIO())
    return output.getvalue()


def docx(heading, text, rows):
    def paragraph(words, style=""):
        return f"<w:p><w:pPr>{style}</w:pPr><w:r><w:t>{words}</w:t></w:r></w:p>"

    cells = ("".join(f"<w:tc>{paragraph(cell)}</w:tc>" for cell in row) for row in rows)
    body = paragraph(heading, '<w:outlineLvl w:val="1"/>') + paragraph(text)
    body += f"<w:tbl>{''.join(f'<w:tr>{row}</w:tr>' for row in cells)}</w:tbl>"
    main = f'Id="r1" Type="{_OPEN_XML}/officeDocument/2006/relationships/officeDocument" Target="word/document.xml"'
    return archive(
        {
            "[Content_Types].xml": f'<Types xmlns="{_OPEN_XML}/package/2006/content-types"/>',
            "_rels/.rels": f'<Relationships xmlns="{_OPEN_XML}/package/2006/relationships"><Relationship {main}/>'
            "</Relationships>",
            "word/document.xml": f'<w:document xmlns:w="{_OPEN_XML}/wordprocessingml/2006/main"><w:body>{body}'
            "</w:body></w:document>",
        }
    )


def odt(heading, text, rows):
    cells = ("".join(f"<table:table-cell><text:p>{cell}</text:p></table:table-cell>" for cell in row) for row in rows)
    body = f'<text:h text:outline-level="2">{heading}</text:h><text:p>{text}</text:p>'
    body += f"<table:table>{''.join(f'<table:table-row>{row}</table:table-row>' for row in cells)}</table:table>"
    names = " ".join(f'xmlns:{name}="{_OPEN_DOCUMENT}:{name}:1.0"' for name in ("office", "text", "table"))
    content = f"<office:document-content {names}><office:body><office:text>{body}</office:text></office:body>"
    return archive(
        {"mimetype": "application/vnd.oasis.opendocument.text", "content.xml": f"{content}</office:document-content>"}
    )


def html(heading, text, rows):
    cells = ("".join(f"<td><p>{cell}</p></td>" for cell in row) for row in rows)
    table = "".join(f"<tr>{row}</tr>" for row in cells)
    return f"<html><body><h2>{heading}</h2><p>{text}</p><table>{table}</table></body></html>"


def epub(heading, text, rows):
    item = '<item id="a" href="a.xhtml" media-type="application/xhtml+xml"/>'
    return archive(
        {
            "mimetype": "application/epub+zip",
            "META-INF/container.xml": '<container xmlns="urn:oasis:names:tc:opendocument:xmlns:container"><rootfiles>'
            '<rootfile full-path="a.opf"/></rootfiles></container>',
            "a.opf": f'<package xmlns="http://www.idpf.org/2007/opf"><manifest>{item}</manifest>'
            '<spine><itemref idref="a"/></spine></package>',
            "a.xhtml": html(heading, text, rows),
        }
    )


def slides(heading, text, rows, notes="", hidden_first=False):
    deck = pptx.Presentation()
    if hidden_first:
        hidden = deck.slides.add_slide(deck.slide_layouts[1])
        hidden.shapes.title.text = "Not for the audience"
        hidden.element.set("show", "0")
    slide = deck.slides.add_slide(deck.slide_layouts[1])
    slide.shapes.title.text, slide.placeholders[1].text = heading, text
    table = slide.shapes.add_table(len(rows), len(rows[0]), 0, deck.slide_height // 2, 999, 999).table
    for row, cells in zip(table.rows, rows, strict=True):
        for cell, words in zip(row.cells, cells, strict=True):
            cell.text = words
    if notes:
        slide.notes_slide.notes_text_frame.text = notes
    deck.save(output := io.BytesIO())
    return output.getvalue()


def workbook(sheets, hidden=()):
    """`hidden` has the names of sheets, the letters of columns and the numbers of rows."""
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in rows:
            sheet.append(row)
        for line in set(hidden) - set(sheets):
            (sheet.row_dimensions if isinstance(line, int) else sheet.column_dimensions)[line].hidden = True
    book.save(output := io.BytesIO())
    return output.getvalue()


def _dictionary(**entries):
    return DictionaryObject(
        {
            NameObject(f"/{key}"): NameObject(value) if isinstance(value, str) else value
            for key, value in entries.items()
        }
    )
