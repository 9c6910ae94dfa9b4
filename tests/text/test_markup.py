import pytest

from django_redis_indexer.text.markup import visible_text
from tests.support.marks import once

pytestmark = once


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ("<P>a</P><p>b<BR>c<img alt=d>e", "a b c e"),
        ("a<B>b<i>c</b>d</i>e<wbr>f<!-- x -->g<script>x</script>h", "abcdefgh"),
        ("<!DOCTYPE html><?xml x?><title>a &amp; <b></title>c", "a & <b> c"),
        ("a<!-->b<!-- > -- x --!>c<![CDATA[x]]>d", "abcd"),
        ("<a title='>' href=\">\">a</a title='>'>", "a"),
        ("1 < 2 <3 a\0b", "1 < 2 <3 ab"),
        ("&eacute &notit; &#x80; &#xd800; &amp;lt; &am<b>p;", "é ¬it; € \ufffd &lt; &amp;"),
        ("<script><!--<script></script>x</script>a", "a"),
        ("<script/>x<p>x</script>a", "a"),
        ("<iframe><p>x</iframe><noembed><p>x</noembed><noframes><p>x</noframes>a", "a"),
        ("</template>a<template><template>x</template><p>x</template>b", "ab"),
        ("<template><script></template></script>x</template>a", "a"),
        ("<textarea><b>&lt;</textarea>", "<b><"),
        ("<svg><style><![CDATA[x>x]]>x</style><text><![CDATA[a<b]]></text></svg>", "a<b"),
        ("<svg><style>x</svg>a", "a"),
        ("<ruby>a<rp>(<rt class=x><b>c</b>d<rp>)</ruby>b", "ab cd"),
        ("<ruby><rb>a<rt>c<br>d<rb>b<rt>e</ruby>", "ab c d e"),
        ("<p><ruby>a<rt>c</p><p><ruby>b<rp>(</p>b", "a b b c"),
        ("a<b c='d>e", "a"),
        ("a<!-- b", "a"),
        ("a<style>b", "a"),
    ],
)
def test_visible_text(html, text):
    assert visible_text(html) == text
