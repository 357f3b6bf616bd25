//! ONNX's operators that are not in the table, so that none of them is taken for a misspelling.

/// These take graphs, sequences or optionals, or have a whole tensor as an attribute.
const ONLY_IN_MODELS: &str = "ConcatFromSequence Constant If Loop Optional OptionalGetElement OptionalHasElement Scan \
    SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceLength SequenceMap SplitToSequence";
const OF_STRINGS: &str = "RegexFullMatch StringConcat StringNormalizer StringSplit";
const OF_CLASSICAL_MODELS: &str = "ArrayFeatureExtractor Binarizer CastMap CategoryMapper DictVectorizer \
    FeatureVectorizer Imputer LabelEncoder LinearClassifier LinearRegressor Normalizer OneHotEncoder SVMClassifier \
    SVMRegressor Scaler TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor ZipMap";
const OTHERS: &str = "DequantizePacked FlexAttention Gradient ImageDecoder TfIdfVectorizer";

/// Why there is no built-in operator of this name, if it is one of ONNX's. It is a predicate of the name.
pub(super) fn why_missing(name: &str) -> Option<&'static str> {
    let reasons = [
        (ONLY_IN_MODELS, "exists only inside models, and cannot be applied by itself"),
        (OF_STRINGS, "is not supported, since tensors cannot hold strings"),
        (OF_CLASSICAL_MODELS, "is not supported, like the rest of the domain ai.onnx.ml"),
        (OTHERS, "is not supported"),
    ];
    reasons.into_iter().find(|(names, _)| names.split(' ').any(|known| known == name)).map(|(_, reason)| reason)
}
