// Finding words in a text, and marking them. The server's search has the same rules.
const UNSPACED = "\\p{sc=Han}\\p{sc=Hiragana}\\p{sc=Katakana}\\p{sc=Thai}\\p{sc=Lao}\\p{sc=Khmer}\\p{sc=Myanmar}\\p{sc=Tibetan}";
const WORD = new RegExp(`(?:(?![${UNSPACED}])[\\p{L}\\p{N}]\\p{M}*)+|[\\p{L}\\p{N}]\\p{M}*`, "gu");
const ACCENTED = /([\p{sc=Latin}\p{sc=Greek}\p{sc=Arabic}\p{sc=Hebrew}])\p{Mn}+/gu;
const RESPELLED = { ß: "ss", ς: "σ", ø: "o", ł: "l", đ: "d", ı: "i", æ: "ae", œ: "oe" };

function folded(text) {
  return text.toLowerCase().normalize("NFKD").replace(ACCENTED, "$1").replace(/[ßςøłđıæœ]/g, letter => RESPELLED[letter]);
}

function wordsOf(text) {
  return [...text.matchAll(WORD)].map(({ 0: word, index }) => ({ word: folded(word), start: index, end: index + word.length }));
}

const spelling = phrase => wordsOf(phrase).map(({ word }) => word);
// Each word of a search is a term, and so is each phrase in quotes.
const termsOf = search => (search.match(/"[^"]+"|\S+/g) ?? []).map(spelling).filter(term => term.length);

// How a word of the text may fit the last word of a term.
const exactly = (word, wanted) => word === wanted;
const orPlural = (word, wanted) => [wanted, `${wanted}s`, `${wanted}es`].includes(word);
const byItsStart = (word, wanted) => word.startsWith(wanted);
const anywhere = (word, wanted) => word.includes(wanted);

function placesOf(term, words, fits) {
  const places = [], last = term.length - 1;
  for (let i = 0; i + last < words.length; i++) {
    const isThere = term.every((wanted, n) => (n === last ? fits : exactly)(words[i + n].word, wanted));
    if (isThere) places.push({ start: words[i].start, end: words[i + last].end });
  }
  return places;
}

// `loosely` is how the last term may fit if it is not there whole, as it may be half typed.
function hitsIn(text, search, loosely = byItsStart) {
  const terms = termsOf(search), words = terms.length ? wordsOf(text) : [];
  return terms.flatMap(term => {
    const whole = placesOf(term, words, orPlural);
    return whole.length || term !== terms.at(-1) ? whole : placesOf(term, words, loosely);
  }).map(place => ({ ...place, kind: "hit" }));
}

function phrasesIn(text, phrases, kind) {
  const terms = phrases.map(spelling).filter(term => term.length), words = terms.length ? wordsOf(text) : [];
  return terms.flatMap(term => placesOf(term, words, exactly)).map(place => ({ ...place, kind }));
}

// The text from `from` on in parts, with these places in <mark> elements. The earlier of two wins.
function marked(text, places, from = 0) {
  const edges = [from, text.length, ...places.flatMap(({ start, end }) => [start, end])];
  const cuts = [...new Set(edges)].filter(cut => cut >= from).sort((a, b) => a - b);
  return cuts.slice(1).map((end, i) => {
    const part = text.slice(cuts[i], end), place = places.find(one => one.start <= cuts[i] && end <= one.end);
    return place ? element("mark", { className: place.kind }, part) : part;
  });
}

const withHits = (text, search, loosely) => marked(text, hitsIn(text, search, loosely));
