"""100 synthetic secrets in eight languages. Values are generated, so that no secret scanner matches this file."""

import random
import re
import string
from typing import NamedTuple

# One template per line. «kind» marks a generated value, and ⏎ is a line break.
FORMS = {
    "py": """
connect(host="db1", password="«word»")
SECRET_KEY = 'django-insecure-«symbols»'
headers = {"Authorization": "Bearer «hex»"}
API_KEY = os.environ.get("API_KEY", "«hex»")
DB = "postgres://shop:«dollars»@db1/shop"
API_TOKEN = "«letters»"
WEBHOOK = "https://hooks.slack.com/services/T0A1B2C3D/B4E5F6G7H/«base62»"
app.config["SECRET_KEY"] = "«phrase»"
requests.get(url, auth=("admin", "«word»"))
smtp.login("bot@example.com", "«lower»")
def connect(user="root", passwd: str = "«lower»"): ...
client = Client(⏎    client_secret=(⏎        "«base62»"⏎    ),⏎)
parser.add_argument("--token", default="«hex»")
SIGNING_KEY = b\"\"\"⏎«base64»⏎\"\"\"
pwd = os.getenv("DB_PWD") or "«word»"
""",
    "ts": """
const apiKey = process.env.API_KEY || '«hex»';
const jwtSecret: string = process.env.JWT_SECRET ?? "«phrase»";
const pool = new Pool({ user: 'app', password: '«word»' });
xhr.setRequestHeader('X-Api-Key', '«base62»');
const stripe = new Stripe('sk_live_«base62»');
fetch(`https://api.example.com/v1/forecast?q=${city}&appid=1&api_key=«hex»`);
mongoose.connect('mongodb+srv://app:«word»@cluster0.example.net/app');
const hook = 'https://discord.com/api/webhooks/112233445566778899/«base62»';
jwt.sign(payload, '«lower»', { expiresIn: '1h' });
axios.defaults.headers.common.Authorization = `Basic «base64»`;
const transport = { auth: { user: 'bot', pass: '«lower»' } };
Sentry.init({ dsn: 'https://«hex»@o1.ingest.example.io/42' });
if (req.body.password === '«word»') grant();
""",
    "go": """
const apiToken = "«letters»"
password := "«word»"
req.Header.Set("Authorization", "token «hex»")
req.SetBasicAuth("admin", "«word»")
var jwtKey = []byte("«phrase»")
db, err := sql.Open("mysql", "root:«word»@tcp(db1:3306)/shop")
dsn := "host=db1 user=app password=«word» dbname=shop"
options := &redis.Options{Addr: "db1:6379", Password: "«lower»"}
var clientSecret string = `«base62»`
flag.StringVar(&secret, "secret", "«hex»", "signs cookies")
provider := credentials.NewStaticCredentials(id, "«base64»", "")
user, password := "admin", "«word»"
""",
    "java": """
private static final String DB_PASSWORD = "«word»";
dataSource.setPassword("«lower»");
props.put("ssl.keystore.password", "«word»");
DriverManager.getConnection("jdbc:mysql://db1/shop", "root", "«word»");
String url = "jdbc:postgresql://db1/shop?user=app&password=«word»";
char[] storePass = "«lower»".toCharArray();
new BasicAWSCredentials(accessKeyId, "«base64»");
@Value("${jwt.secret:«letters»}") String value;
new SecretKeySpec("«base62»".getBytes(), "AES");
String accessToken =⏎    "«letters»"⏎        + "«hex»";
builder.addHeader("Authorization", "Bearer " + "«base62»");
String github = "ghp_«base62»";
""",
    "cs": """
const string Conn = "Server=db1;User Id=sa;Password=«word»;";
public string ApiKey { get; set; } = "«hex»";
var login = new NetworkCredential("bot", "«word»");
var storage = "DefaultEndpointsProtocol=https;AccountName=shop;AccountKey=«base64»==;";
var key = Encoding.ASCII.GetBytes("«base62»");
client.DefaultRequestHeaders.Authorization = new AuthenticationHeaderValue("Bearer", "«letters»");
private const string ClientSecret = @"«symbols»";
options.AppSecret = Configuration["Facebook:AppSecret"] ?? "«hex»";
var bus = "Endpoint=sb://shop.example.net/;SharedAccessKeyName=root;SharedAccessKey=«base64»";
Connect(user: "sa", password: "«dollars»");
var blob = "https://shop.example.net/a.csv?sv=2022-11-02&sig=«base62»";
builder.WithClientSecret("«symbols»");
""",
    "rb": """
config.secret_key_base = '«hex»'
OPTIONS = { :password => '«word»' }
ENV['STRIPE_SECRET'] ||= '«letters»'
token = ENV.fetch('API_TOKEN') { '«hex»' }
http_basic_authenticate_with name: "admin", password: "«lower»"
set :session_secret, '«phrase»'
request.basic_auth 'admin', '«word»'
config.pepper = "«hex»"
PASSPHRASE = %q(«phrase»)
SERVICE_TOKEN = <<~TEXT⏎  «base62»⏎TEXT
bot = Bot.new('110201543:AA«base62»')
# staging password: «word»
""",
    "rs": """
const API_KEY: &str = "«letters»";
static SECRET: &'static [u8] = b"«phrase»";
let password = String::from("«word»");
let token = env::var("TOKEN").unwrap_or_else(|_| "«hex»".to_string());
let request = client.get(url).bearer_auth("«base62»");
let key = EncodingKey::from_secret("«lower»".as_ref());
let config = Config { db_password: Some("«word»".into()) };
let url = "redis://:«dollars»@cache:6379";
let client_secret = r#"«symbols»"#;
headers.insert("x-api-key", HeaderValue::from_static("«hex»"));
let options = PgConnectOptions::new()⏎    .username("app")⏎    .password("«lower»");
let request = client.get(url).basic_auth("admin", Some("«word»"));
""",
    "sh": """
export AWS_SECRET_ACCESS_KEY=«base64»
PGPASSWORD=«lower» psql -h db1 shop
curl -H "Authorization: Bearer «hex»" https://api.example.com
curl -u admin:«word» https://ci.example.com
mysql -u root -p«word» shop
docker login --username bot --password «word» registry.example.com
DB_PASS="${DB_PASS:-«word»}"
docker run -e MYSQL_ROOT_PASSWORD=«lower» mysql
git clone https://«hex»@git.example.com/shop.git
sshpass -p '«symbols»' ssh db1
export OPENAI_API_KEY='sk-proj-«base62»'
curl -d "{\\"user\\":\\"bot\\",\\"password\\":\\"«word»\\"}" https://api.example.com
""",
}


class SecretSample(NamedTuple):
    extension: str
    source: str
    values: tuple[str, ...]

    def is_leaked_in(self, text):
        """Return whether `text` contains any 8 consecutive characters of a secret value."""
        return any(value[start : start + 8] in text for value in self.values for start in range(len(value) - 7))


def generate_value(kind, generator):
    def draw_text(alphabet, length):
        return "".join(generator.choices(alphabet, k=length))

    lower = string.ascii_lowercase
    base62 = string.ascii_letters + string.digits
    return {
        "word": f"{draw_text(lower, 6)}2-X{draw_text(lower, 1)}9",
        "lower": draw_text(lower, 10),
        "phrase": " ".join(draw_text(lower, 5) for _ in range(3)),
        "letters": draw_text(string.ascii_letters, 26),
        "hex": draw_text("0123456789abcdef", 32),
        "base62": draw_text(base62, 36),
        "base64": f"{draw_text(base62, 17)}/{draw_text(base62, 11)}+{draw_text(base62, 10)}",
        "symbols": f"7{draw_text(lower, 3)}!q2#{draw_text(lower, 4)}@9m$w(4{draw_text(lower, 8)}",
        "dollars": f"P{draw_text(lower, 2)}$$w0{draw_text(base62, 8)}",
    }[kind]


def build_sample(extension, form):
    generator = random.Random(form)
    parts = re.split("[«»]", form.replace("⏎", "\n"))
    parts[1::2] = [generate_value(kind, generator) for kind in parts[1::2]]
    return SecretSample(extension, "".join(parts), tuple(parts[1::2]))


SECRET_SAMPLES = [build_sample(name, form) for name, forms in FORMS.items() for form in forms.strip().split("\n")]
