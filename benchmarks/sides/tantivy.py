"""A search engine in the process: the limit, with no round trip, QuerySet or check of freshness."""

import tantivy

from benchmarks.data import indexed_words

from . import Side


class Tantivy(Side):
    def load_definitions(self, rows):
        builder = tantivy.SchemaBuilder()
        builder.add_integer_field("id", fast=True)
        builder.add_text_field("words", tokenizer_name="whitespace", index_option="freq")
        self.schema = builder.build()
        index = tantivy.Index(self.schema)
        writer = index.writer(num_threads=1)  # For one segment, which is the quickest to search.
        for row in rows:
            writer.add_document(
                tantivy.Document(id=row.id, words=" ".join(indexed_words(row.text)))
            )
        writer.commit()
        writer.wait_merging_threads()
        index.reload()
        self.searcher = index.searcher()
        self.rows = {row.id: row for row in rows}

    def any_and_count(self, *words):
        return self.search_and_count(*words, occur=tantivy.Occur.Should)

    def search_and_count(self, *words, occur=tantivy.Occur.Must):
        terms = [tantivy.Query.term_query(self.schema, "words", word, "freq") for word in words]
        query = tantivy.Query.boolean_query([(occur, term) for term in terms])
        found = self.searcher.search(query, 10, count=True)
        keys = self.searcher.fast_field_values("id", [address for _, address in found.hits])
        return [self.rows[key] for key in keys], found.count
