import random
import sqlite3
import string
import sys
import unicodedata
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from django.core.exceptions import ImproperlyConfigured

from django_redis_indexer.exceptions import QueryTooLarge
from django_redis_indexer.text.analysis import analyze, read, signature, stemming, word_groups


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("d'Arc likes north-west C++", "d arc likes north west c++"),
        ("d’Arc dʼArc snake_case", "d arc d arc snake case"),
        ("C#, c++11 a++b page#top bug#12 #tag 1+1", "c# c++ 11 a b page top bug 12 tag 1 1"),
        ("Name <a@example.com>", "name a example com"),
        ("to be or not to be", "to be or not to be"),
        ("!!! ++ © → Acme®", "acme"),
        ("a🍕b ❤️👍🏽 🇫🇷🇩🇪 👩\u200d🚀 1️⃣", "a 🍕 b ❤ 👍 🇫🇷 🇩🇪 👩\u200d🚀 1"),
        ("a\0b\ud800c", "a b c"),
        ("Vélo Straße STRAẞE Łódź Đà Nẵng", "velo strasse strasse lodz da nang"),
        ("Ærø Œuvre Þórður Hawaiʻi", "aero oeuvre thordur hawaii"),
        ("İSTANBUL Diyarbakır", "istanbul diyarbakir"),
        ("ﬁne Ｃ＋＋ 𝐁old m² Acme™ 1½", "fine c++ bold m2 acme 1 1 2"),
        ("Οδός ΟΔΟΣ ᾠδή", "οδοσ οδοσ ωδη"),
        ("Москва́ Ёлка МОЙ мои", "москва елка мой мои"),
        ("مُحَمَّد محـــمد أحمد إسلام ٱلله", "محمد محمد احمد اسلام الله"),
        ("שָׁלוֹם בית־ספר", "שלום בית ספר"),
        ("co\u00adoperate a\u200cb\u200dc d\u200be", "cooperate abc d e"),
        ("١٢٣ १२३ ๑๒๓", "123 123 123"),
        ("हिन्दी काम कम। தமிழ்", "हिन्दी काम कम தமிழ்"),
        ("我喜欢音乐。iPhone手机 C#和", "我 喜 欢 音 乐 iphone 手 机 c# 和"),
        ("がか ｶﾞｽ・パ", "が か が す ぱ"),
        ("서울", "서 울"),
        ("ที่นี่ ລາວ ខ្មែរ မြန်", "ที่ นี่ ລ າ ວ ខ្ មែ រ မြ န်"),
    ],
)
@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_words(text, words, form):
    assert analyze(unicodedata.normalize(form, text)) == words.split()


def random_texts(alphabet, count):
    rng = random.Random(1)
    return ["".join(rng.choices(alphabet, k=rng.randrange(30))) for _ in range(count)]


def test_ascii_is_split_the_same_beside_other_scripts():
    for text in random_texts(string.printable + "+#" * 20, 2000):
        assert analyze(text + " é") == [*analyze(text), "e"]


def test_ascii_is_split_as_fts5_splits_it():
    texts = random_texts(string.printable.replace("+", "").replace("#", ""), 500)
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("CREATE VIRTUAL TABLE texts USING fts5(body)")
        db.execute("CREATE VIRTUAL TABLE words USING fts5vocab(texts, instance)")
        db.executemany("INSERT INTO texts VALUES (?)", zip(texts))
        expected = db.execute("SELECT doc, term FROM words ORDER BY doc, offset").fetchall()
    assert [(n, word) for n, text in enumerate(texts, 1) for word in analyze(text)] == expected


def test_every_character_gives_words_that_are_encodable_and_already_folded():
    words = analyze(" ".join(map(chr, range(0x20100))))
    assert analyze(" ".join(words).encode().decode()) == words


@pytest.mark.parametrize("letter", ["a", "я"])
def test_long_words_stay_distinct_and_short(letter):
    start = letter * 5000
    first, second, again = analyze(f"{start}x {start}y {start.upper()}X")
    assert first == again != second
    assert len(first) == 100
    assert first.startswith(letter * 80)
    assert analyze(letter * 100 + " b") == [letter * 100, "b"]


def test_a_flood_of_marks_leaves_the_words():
    assert analyze("a" + "\u0301\u0323" * 100_000 + " b") == ["a", "b"]


@pytest.mark.parametrize(
    ("language", "forms"),
    [
        ("english", "run running Runs"),
        ("en", "café cafes"),
        ("french", "aimer aimé aimée aimées aimait"),
        ("fr", "premier première premières"),
        ("fr", "différent différente différents"),
        ("fr", "possible possibles"),
        ("fr", "université universités"),
        ("german", "Haus Häuser Häusern"),
        ("russian", "красный красная красного"),
        ("ru", "ёлка ёлки елкой"),
        ("spanish", "comer comía comió comerán"),
        ("es", "diferencia diferente"),
        ("portuguese", "informação informações informar"),
        ("greek", "δρόμος δρόμοι ΔΡΟΜΟΥ"),
        ("arabic", "مدرسة المدرسة"),
    ],
)
def test_forms_share_a_stem_with_or_without_accents(language, forms):
    stems = stemming(language)(forms)
    assert len(set(stems)) == 1
    assert stemming(language)(" ".join(analyze(forms))) == stems


def test_stemming_leaves_other_words_alone():
    assert stemming("en")("c++ 音乐 1990 \ud800") == ["c++", "音", "乐", "1990"]


def test_a_signature_is_the_same_in_every_python():
    assert signature(analyze) == "2170862e"


def test_a_signature_notices_a_stemmer_that_states_no_version():
    def analyzer_with(stem):
        return lambda text: [stem if word == "university" else word for word in analyze(text)]

    assert signature(analyzer_with("univers")) != signature(analyzer_with("universiti"))


def test_stemming_in_threads():
    texts = [f"running{n} jumped houses" for n in range(200)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(stemming("en"), texts))
    assert results == [[f"running{n}", "jump", "hous"] for n in range(200)]


@pytest.mark.parametrize("language", ["klingon", "français", ""])
def test_unknown_language(language):
    with pytest.raises(ImproperlyConfigured, match="english, "):
        stemming(language)


def test_missing_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "Stemmer", None)
    stemming.cache_clear()
    with pytest.raises(ImproperlyConfigured, match=r"\[stemming\]"):
        stemming("english")


def shown(text, analyzer=analyze):
    return ", ".join("|".join(map(" ".join, group)) for group in word_groups(text, analyzer))


@pytest.mark.parametrize(
    ("text", "groups"),
    [
        ("Old north-west", "old, northwest|north west"),
        ("1.2 1,000 3-5 555-1234", "1 2, 1000|1 000, 3 5, 5551234|555 1234"),
        ("v2.10-rc", "v2 10rc|v2 10 rc"),
        ("Öl-Süd", "olsud|oelsued|ol sud|ol sued|oel sud|oel sued"),
        ("音乐 电影，音乐 音", "音 乐, 电 影, 音 乐, 音"),
        ("新iPhone手机 é🍕🍺", "新, iphone, 手 机, e, 🍕, 🍺"),
        ("ｶﾞｽ ที่นี่", "が す, ที่ นี่"),
        ("!!!", ""),
    ],
)
def test_groups(text, groups):
    assert shown(text) == groups


def test_aliases():
    def aliases(text):
        return sorted(read(text, analyze).aliases)

    assert aliases("a Wi-Fi's 1.2, b") == [(1, 3, "wifi"), (1, 4, "wifis"), (2, 4, "fis")]
    assert aliases("R&D 007") == [(0, 2, "rd"), (1, 1, "and"), (2, 3, "7")]
    assert aliases("in Århus") == [(1, 2, "aarhus")]
    assert len(aliases("-".join("ab" * 500))) == 999 + 998 + 997 + 1
    for text in random_texts(string.printable + "+#-." * 9, 1000):
        assert aliases(text + " x é") == aliases(text + " x")


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("16GB mp3 K1A0B1", "16 gb mp 3 k 1 a 0 b 1"),
        ("refreshCalendars XMLParser URLs NASA", "refresh calendars xml parser urls nasa"),
        ("caféÉclair новыйГод 5кг 第3章", "cafe eclair новый год 5 кг 第 3 章"),
        ("a3f9c2e1b7d4 aB1cD2eF3gH4", "a3f9c2e1b7d4 ab1cd2ef3gh4"),
        ("getOneOfTheRowsByItsPrimaryKeyValue", "get one of the rows by its primary key value"),
    ],
)
@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_parts_add_nothing_to_the_length(text, parts, form):
    words = read(text := unicodedata.normalize(form, text), analyze)
    assert words.plain == parts.split()
    assert len(words.plain) - words.cuts == len(analyze(text))


def test_a_text_keeps_every_word_that_was_written():
    for text in random_texts("aAbB01 .-+#&'é\u0301\u200b\u00adÜ音", 3000):
        plain, aliases, derived, _ = read(text, analyze)
        written = Counter([*plain, *(word for *_, word in aliases)]) - Counter(derived)
        # A zero-width space joins two words into one.
        assert "\u200b" in text or not Counter(analyze(text)) - written, text


@pytest.mark.parametrize(
    "spellings",
    [
        "كيك کیک",
        "نامه نامہ نامە",
        "Brașov Braşov",
        "ज़रा जरा",
        "അവൻ അവന്\u200d",
        "แมว เเมว",
        "ネコ ねこ",
    ],
)
def test_keyboards_of_one_script_agree(spellings):
    assert len({tuple(analyze(each)) for each in spellings.split()}) == 1


def test_groups_follow_a_custom_analyzer():
    def bigrams(text):
        return (text[i : i + 2] for i in range(len(text) - 1))

    assert shown("A-b 音乐 x电影", str.split) == "A-b, 音乐, x电影"
    assert shown("音乐会场", bigrams) == "音乐, 乐会, 会场"
    assert shown("running 音乐 e-mails", stemming("en")) == "run, 音 乐, email|e mail"


def test_query_limits():
    assert len(word_groups(" ".join(map(str, range(64))).ljust(1000), analyze)) == 64
    with pytest.raises(QueryTooLarge, match="65 words"):
        word_groups(" ".join(map(str, range(65))), analyze)
    with pytest.raises(QueryTooLarge, match="1001 characters"):
        word_groups("a" * 1001, analyze)
