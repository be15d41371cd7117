"""Keeping the pictures that studies show, and their near-duplicates, away from sites.

A study's page is public and teaches its pictures' labels, so they stay out of service even after deletion.
"""

import io

from sqlalchemy import ColumnElement, Connection, exists, select
lazy from PIL import Image

from captcha_server.corpus.categories import DELETED_FROM_STUDIES, ensure_category, in_corpus
from captcha_server.db.schema import Corpus, sources
from captcha_server.db.study_tables import stimuli, studies
lazy from captcha_server.corpus.duplicates import resemble_any
lazy from captcha_server.corpus.sources import thumbnail_of


def delete_study_pictures(connection: Connection, chosen: ColumnElement[bool]) -> int:
    """Delete the chosen study pictures, and keep only their digests and thumbnails. Returns how many."""
    delete = sources.delete().where(chosen, in_corpus(Corpus.STUDY))
    rows = connection.execute(delete.returning(*sources.c["file_digest", "pixel_digest", "thumbnail"])).all()
    if rows:
        common = {"category_id": ensure_category(connection, DELETED_FROM_STUDIES, ""), "name": ""}
        connection.execute(sources.insert(), [row._asdict() | common for row in rows])
    return len(rows)


def copies_of_study_pictures(connection: Connection) -> set[int]:
    """Find the sources of the operator's corpus that are nearly the same as a picture that studies had."""
    studied = in_corpus(Corpus.STUDY, DELETED_FROM_STUDIES)
    thumbnails = list(connection.scalars(select(sources.c.thumbnail).where(studied)))
    # Stimuli outlive their sources, and an older install kept no record of the sources that it deleted.
    of_own_pictures = studies.c.design["corpus"].as_string() == Corpus.STUDY
    orphaned = (
        select(stimuli.c.picture)
        .join(studies)
        .where(of_own_pictures, stimuli.c.condition == 0, ~exists().where(sources.c.id == stimuli.c.source))
    )
    thumbnails += [thumbnail_of(Image.open(io.BytesIO(file))) for file in connection.scalars(orphaned)]
    if not thumbnails:
        return set()
    own = connection.execute(select(*sources.c["id", "thumbnail"]).where(in_corpus(Corpus.OWN))).all()
    alike = resemble_any([row.thumbnail for row in own], thumbnails)
    return {row.id for row, is_alike in zip(own, alike, strict=True) if is_alike}
